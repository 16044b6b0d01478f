// RUN: partita-opt %s --partita-import-upstream --split-input-file --verify-diagnostics

func.func @size_from_data(%size: tensor<index>) -> tensor<?xf32> {
  %count = tensor.extract %size[] : tensor<index>
  // expected-error @below {{cannot be compiled: a size or an offset depends on data}}
  %0 = tensor.empty(%count) : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @recurrence(%x: tensor<4xf32>, %start: tensor<f32>) -> tensor<f32> {
  // expected-error @below {{result #0 is not a sum, a product, a signed maximum or minimum, or the place of one}}
  %0 = linalg.reduce { arith.divf } ins(%x : tensor<4xf32>) outs(%start : tensor<f32>) dimensions = [0]
  return %0 : tensor<f32>
}

// -----

func.func @narrow_floats(%x: tensor<4xf32>) -> tensor<4xf8E3M4> {
  // expected-error @below {{cannot be compiled: the type 'tensor<4xf8E3M4>' is not supported}}
  %0 = arith.truncf %x : tensor<4xf32> to tensor<4xf8E3M4>
  return %0 : tensor<4xf8E3M4>
}

// -----

func.func @loop(%x: tensor<4xf32>) -> tensor<4xf32> {
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  // expected-error @below {{'scf.for' op cannot be compiled: Partita has no lowering for it}}
  %0 = scf.for %i = %c1 to %c9 step %c1 iter_args(%y = %x) -> tensor<4xf32> {
    %next = arith.addf %y, %x : tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  return %0 : tensor<4xf32>
}

// -----

func.func @elided_weights() -> tensor<2xf32> {
  // expected-error @below {{the resource '__elided__' holds 0 bytes, but 'tensor<2xf32>' takes 8}}
  %0 = arith.constant dense_resource<__elided__> : tensor<2xf32>
  return %0 : tensor<2xf32>
}
