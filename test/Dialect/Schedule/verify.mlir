// RUN: partita-opt %s --schedule-verify -split-input-file -verify-diagnostics

!placed = tensor<4xf32, #place.on<gpu 0>>
schedule.func @race symbols <> {
  %x = schedule.input : !placed
  %y = schedule.output : !placed
  %a = schedule.temporary on 0 bytes(16) at(0)
  // expected-note @below {{no event orders it after this one}}
  schedule.copy %x to %a bytes(16) on 0 stream 1
  // expected-error @below {{races with a step on another stream}}
  schedule.copy %a to %y bytes(16) on 0 stream 0
}

// -----

schedule.func @read_first symbols <> {
  %y = schedule.output : tensor<4xf32, #place.on<gpu 0>>
  %a = schedule.temporary on 0 bytes(16) at(0)
  // expected-error @below {{reads a buffer that nothing has written}}
  schedule.copy %a to %y bytes(16) on 0 stream 0
}

// -----

schedule.func @no_result symbols <> {
  // expected-error @below {{is never written}}
  %y = schedule.output : tensor<4xf32, #place.on<gpu 0>>
}

// -----

schedule.func @overlap_for_large_sizes symbols <n in [1, 64]> {
  %a = schedule.temporary on 0 bytes(16 * n) at(0)
  // expected-error @below {{starts at 256, but the temporary before it ends at 16 * n}}
  %b = schedule.temporary on 0 bytes(16) at(256)
}

// -----

kernel.func @k(%y: memref<?xf32>, %status: memref<?xi32>) { kernel.map (%i < 4) {} }
schedule.func @half_done symbols <> {
  %x = schedule.input : tensor<4xf32, #place.on<gpu 0>>
  %status = schedule.status on 0 "bad"
  // expected-error @below {{changes state, and nothing undoes that}}
  // expected-note @below {{if this check fails}}
  schedule.launch @k() writes(%x, %status) on 0 stream 0
}

// -----

schedule.func @not_expanded symbols <> {
  %a = schedule.input : tensor<4xf32, #place.on<gpu 0>>
  %b = schedule.input : tensor<4xf32, #place.on<gpu 1>>
  %x = schedule.output : tensor<8xf32, #place.on<gpu 0>>
  %y = schedule.output : tensor<8xf32, #place.on<gpu 1>>
  // expected-error @below {{has no fallback; run --schedule-expand-collectives first}}
  schedule.collective all_gather over "tp"(%a, %b) writes(%x, %y) counts [4] of f32 on 0 stream 0
}

// -----

schedule.func @reads_a_peer_too_soon symbols <> {
  %a = schedule.input : tensor<4xf32, #place.on<gpu 0>>
  %b = schedule.input : tensor<4xf32, #place.on<gpu 1>>
  %x = schedule.output : tensor<8xf32, #place.on<gpu 0>>
  %y = schedule.output : tensor<8xf32, #place.on<gpu 1>>
  // expected-note @below {{no event orders it after this one}}
  schedule.collective all_gather over "tp"(%a, %b) writes(%x, %y) counts [4] of f32 on 0 stream 0 else {
    // expected-error @below {{races with a step on another stream}}
    schedule.copy %b to %x at(16) bytes(16) on 0 stream 0
  }
}

// -----

schedule.func @forgets_a_rank symbols <> {
  %a = schedule.input : tensor<4xf32, #place.on<gpu 0>>
  %b = schedule.input : tensor<4xf32, #place.on<gpu 1>>
  %x = schedule.output : tensor<8xf32, #place.on<gpu 0>>
  %y = schedule.output : tensor<8xf32, #place.on<gpu 1>>
  // expected-error @below {{has an output that its fallback never writes}}
  schedule.collective all_gather over "tp"(%a, %b) writes(%x, %y) counts [4] of f32 on 0 stream 0 else {
    schedule.copy %a to %x bytes(16) on 0 stream 0
  }
}

// -----

schedule.func @leaves_too_soon symbols <> {
  %a = schedule.input : tensor<4xf32, #place.on<gpu 0>>
  %b = schedule.input : tensor<4xf32, #place.on<gpu 1>>
  %x = schedule.output : tensor<8xf32, #place.on<gpu 0>>
  %y = schedule.output : tensor<8xf32, #place.on<gpu 1>>
  // expected-error @below {{lets gpu 1 go on while its buffers are in use}}
  schedule.collective all_gather over "tp"(%a, %b) writes(%x, %y) counts [4] of f32 on 0 stream 0 else {
    %ready = schedule.record on 1 stream 0
    schedule.wait %ready on 0 stream 0
    // expected-note @below {{by this step}}
    schedule.copy %b to %x at(16) bytes(16) on 0 stream 0
    schedule.copy %b to %y at(16) bytes(16) on 1 stream 0
  }
}

// -----

schedule.func @borrows_from_a_library symbols <> {
  %x = schedule.input : tensor<4xf32, #place.on<gpu 0>>
  // expected-error @below {{is only for the scratch space of libraries}}
  %room = schedule.temporary for_library on 0 bytes(16) at(0)
  schedule.copy %x to %room bytes(16) on 0 stream 0
}
