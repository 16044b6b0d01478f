// RUN: partita-opt %s -split-input-file -verify-diagnostics

kernel.func @no_depth(%x: memref<?xf32>) {
  // expected-error @below {{needs positive constants for heads, width and depth}}
  kernel.state_scan [1, 4, 2, 8, 0]
      start(%r) { %0 = arith.constant 0 : i32 kernel.yield %0 : i32 }
      end(%r) { %0 = arith.constant 0 : i32 kernel.yield %0 : i32 }
      limit(%r) { %0 = arith.constant 0 : i32 kernel.yield %0 : i32 }
      initial(%r, %h, %e, %d) { %0 = arith.constant 0.0 : f32 kernel.yield %0 : f32 }
      query(%t, %h, %d) { %0 = arith.constant 0.0 : f32 kernel.yield %0 : f32 }
      key(%t, %h, %d) { %0 = arith.constant 0.0 : f32 kernel.yield %0 : f32 }
      value(%t, %h, %e) { %0 = arith.constant 0.0 : f32 kernel.yield %0 : f32 }
      decay(%t, %h, %d) { %0 = arith.constant 0.0 : f32 kernel.yield %0 : f32 }
      epilogue(%t, %h, %e, %output: f32) {}
      final(%r, %h, %e, %d, %state: f32) {}
}

// -----

kernel.func @start_of_floats(%x: memref<?xf32>) {
  // expected-error @below {{start must yield 'i32'}}
  kernel.state_scan [1, 4, 2, 8, 8]
      start(%r) { %0 = arith.constant 0.0 : f32 kernel.yield %0 : f32 }
      end(%r) { %0 = arith.constant 0 : i32 kernel.yield %0 : i32 }
      limit(%r) { %0 = arith.constant 0 : i32 kernel.yield %0 : i32 }
      initial(%r, %h, %e, %d) { %0 = arith.constant 0.0 : f32 kernel.yield %0 : f32 }
      query(%t, %h, %d) { %0 = arith.constant 0.0 : f32 kernel.yield %0 : f32 }
      key(%t, %h, %d) { %0 = arith.constant 0.0 : f32 kernel.yield %0 : f32 }
      value(%t, %h, %e) { %0 = arith.constant 0.0 : f32 kernel.yield %0 : f32 }
      decay(%t, %h, %d) { %0 = arith.constant 0.0 : f32 kernel.yield %0 : f32 }
      epilogue(%t, %h, %e, %output: f32) {}
      final(%r, %h, %e, %d, %state: f32) {}
}

// -----

kernel.func @key_that_stores(%x: memref<?xf32>) {
  // expected-error @below {{key may not store}}
  kernel.state_scan [1, 4, 2, 8, 8]
      start(%r) { %0 = arith.constant 0 : i32 kernel.yield %0 : i32 }
      end(%r) { %0 = arith.constant 0 : i32 kernel.yield %0 : i32 }
      limit(%r) { %0 = arith.constant 0 : i32 kernel.yield %0 : i32 }
      initial(%r, %h, %e, %d) { %0 = arith.constant 0.0 : f32 kernel.yield %0 : f32 }
      query(%t, %h, %d) { %0 = arith.constant 0.0 : f32 kernel.yield %0 : f32 }
      key(%t, %h, %d) {
        %0 = arith.constant 0.0 : f32
        kernel.store %0, %x[%d] : memref<?xf32>
        kernel.yield %0 : f32
      }
      value(%t, %h, %e) { %0 = arith.constant 0.0 : f32 kernel.yield %0 : f32 }
      decay(%t, %h, %d) { %0 = arith.constant 0.0 : f32 kernel.yield %0 : f32 }
      epilogue(%t, %h, %e, %output: f32) {}
      final(%r, %h, %e, %d, %state: f32) {}
}
