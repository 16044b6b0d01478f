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
