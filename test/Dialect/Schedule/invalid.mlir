// RUN: partita-opt %s -split-input-file -verify-diagnostics

func.func @no_such_kernel() {
  // expected-error @below {{names @missing, which is no kernel}}
  %0 = schedule.dispatch @missing() : () -> tensor<4xf32>
  return
}

// -----

kernel.func @k(%y: memref<?xf32>) { kernel.map (%i < 4) {} }

func.func @too_many_buffers(%x: tensor<4xf32>) {
  // expected-error @below {{passes 2 buffers, but @k takes 1}}
  %0 = schedule.dispatch @k(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

schedule.func @tensor_op symbols <> {
  // expected-error @below {{cannot be in a 'schedule.func'}}
  %0 = partita.iota dim 0 : tensor<4xi64>
}

// -----

schedule.func @unplaced_input symbols <> {
  // expected-error @below {{placed tensor}}
  %0 = schedule.input : tensor<4xf32>
}

// -----

schedule.func @launch_on_an_offloaded_weight symbols <> {
  %w = schedule.weight "w" : tensor<4xf32, #place.on<gpu 0, memory = host>>
  // expected-error @below {{runs on gpu 0, but buffer #0 is on the host}}
  schedule.launch @k(%w) writes() on 0 stream 0
}

// -----

schedule.func @launch_overwrites_its_input symbols <> {
  %a = schedule.temporary on 0 bytes(16)
  // expected-error @below {{writes a buffer that it also reads}}
  schedule.launch @k(%a) writes(%a) on 0 stream 0
}

// -----

schedule.func @copy_overruns symbols <> {
  %a = schedule.temporary on 0 bytes(16)
  %b = schedule.persistent on 1 bytes(8)
  // expected-error @below {{copies 16 bytes, but a buffer has 8}}
  schedule.copy %a to %b bytes(16) on 1 stream 0
}

// -----

schedule.func @output_elsewhere symbols <> {
  %a = schedule.temporary on 0 bytes(16)
  %b = schedule.temporary on 1 bytes(16)
  // expected-error @below {{needs one count, and an input and an output on each of several devices, starting with its own}}
  schedule.collective all_reduce over "tp"(%a, %b) writes(%b, %a) counts [4] of f32 on 0 stream 0
}

// -----

schedule.func @fallback_on_another_stream symbols <> {
  %a = schedule.temporary on 0 bytes(16)
  %b = schedule.temporary on 0 bytes(16)
  schedule.collective all_gather over "tp"(%a) writes(%b) counts [4] of f32 on 0 stream 0 else {
    // expected-error @below {{is no launch, copy or event on a stream of its collective}}
    schedule.copy %a to %b bytes(16) on 0 stream 1
  }
}

// -----

schedule.func @offset_overruns symbols <> {
  %a = schedule.temporary on 0 bytes(16)
  %b = schedule.temporary on 0 bytes(16)
  // expected-error @below {{copies 16 bytes, but a buffer has 12}}
  schedule.copy %a to %b at(4) bytes(16) on 0 stream 0
}

// -----

schedule.func @offset_without_a_buffer symbols <> {
  // expected-error @below {{needs an offset for each buffer that it reads, or none}}
  schedule.launch @k() at [4] writes() on 0 stream 0
}

// -----

schedule.func @gather_among_processes symbols <> {
  %a = schedule.temporary on 0 bytes(16)
  // expected-error @below {{among processes must be an all-reduce in place, with no fallback}}
  schedule.collective all_gather over "dp" processes() writes(%a) counts [4] of f32 on 0 stream 3
}

// -----

schedule.func @buffer_without_a_count symbols <> {
  %a = schedule.temporary on 0 bytes(16)
  // expected-error @below {{needs one or more buffers, and a count for each}}
  schedule.collective all_reduce over "dp" processes() writes(%a, %a) counts [4] of f32 on 0 stream 3
}

// -----

func.func @starts_from_another_type(%x: tensor<8xf32>) {
  // expected-error @below {{must have a result of its type for each tensor in 'into'}}
  %0 = schedule.dispatch @k() into %x : tensor<8xf32> : () -> tensor<4xf32>
  return
}

// -----

func.func @no_result() {
  // expected-error @below {{needs a result}}
  schedule.dispatch @k() : () -> ()
  return
}

// -----

func.func @undoes_nothing() {
  // expected-error @below {{undoes a scatter, so it needs one result, and 'into'}}
  %0 = schedule.dispatch @k() {undoes} : () -> tensor<4xf32>
  return
}
