// RUN: partita-opt %s -split-input-file -verify-diagnostics

schedule.func @no_fallback symbols <> {
  %a = schedule.temporary on 0 bytes(16)
  %b = schedule.temporary on 0 bytes(16)
  %room = schedule.temporary for_library on 0 bytes(16)
  // expected-error @below {{names @k, which is no kernel}}
  schedule.library_call "f"(%a) {} if (1) else @k() writes(%a) on 0 stream 0
}

// -----

kernel.func @k(%y: memref<?xf32>) { kernel.map (%i < 1) {} }
schedule.func @finish_takes_fewer symbols <> {
  %a = schedule.temporary on 0 bytes(16)
  %b = schedule.temporary on 0 bytes(16)
  %room = schedule.temporary for_library on 0 bytes(16)
  // expected-error @below {{passes 2 buffers, but @k takes 1}}
  schedule.library_call "f"(%room) {} if (1) scratch(%room) then @k(%a, %room) else @k() writes(%a) on 0 stream 0
}

// -----

kernel.func @k(%y: memref<?xf32>) { kernel.map (%i < 1) {} }
schedule.func @foreign_buffer symbols <> {
  %a = schedule.temporary on 0 bytes(16)
  %b = schedule.temporary on 0 bytes(16)
  %room = schedule.temporary for_library on 0 bytes(16)
  // expected-error @below {{uses a buffer that is neither scratch space nor its fallback's}}
  schedule.library_call "f"(%b) {} if (1) else @k() writes(%a) on 0 stream 0
}

// -----

kernel.func @k(%y: memref<?xf32>) { kernel.map (%i < 1) {} }
schedule.func @ordinary_scratch symbols <> {
  %a = schedule.temporary on 0 bytes(16)
  %b = schedule.temporary on 0 bytes(16)
  %room = schedule.temporary for_library on 0 bytes(16)
  // expected-error @below {{needs scratch space that is 'for_library'}}
  schedule.library_call "f"(%b) {} if (1) scratch(%b) else @k() writes(%a) on 0 stream 0
}

// -----

kernel.func @k(%y: memref<?xf32>) { kernel.map (%i < 1) {} }
schedule.func @text_argument symbols <> {
  %a = schedule.temporary on 0 bytes(16)
  %b = schedule.temporary on 0 bytes(16)
  %room = schedule.temporary for_library on 0 bytes(16)
  // expected-error @below {{needs sizes, a float, an element type or a flag for "mode"}}
  schedule.library_call "f"(%a) {mode = "fast"} if (1) else @k() writes(%a) on 0 stream 0
}

// -----

kernel.func @k(%y: memref<?xf32>) { kernel.map (%i < 1) {} }
schedule.func @prepares symbols <> {
  %a = schedule.persistent on 0 bytes(16)
  schedule.prepare {
    // expected-error @below {{must be a step of every call}}
    schedule.library_call "f"(%a) {} if (1) else @k() writes(%a) on 0 stream 0
  }
}
