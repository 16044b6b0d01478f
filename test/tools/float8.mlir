// RUN: partita-run %s --target=host --input=4xf32=0.3,-500,0.001,nan --input=2xf8E5M2=inf,0.75 \
// RUN:   | FileCheck %s
// RUN: partita-run %s --target=host --input=4xf32=1 --input=2xf8E5M2=3,-8 \
// RUN:   --output=%t.first.safetensors --output=%t.second.safetensors
// RUN: partita-run %s --target=host --input=4xf32=1 --input=%t.second.safetensors \
// RUN:   | FileCheck %s --check-prefix=SAVED
// RUN: not partita-run %s --target=host --input=4xf32=1 --input=2xf8E5M2=70000 2>&1 \
// RUN:   | FileCheck %s --check-prefix=LARGE
// RUN: not partita-run %s --target=host --input=4xf32=1 --input=2xf8E5M2=1 \
// RUN:   --output=%t.first.npy --output=%t.second.npy 2>&1 | FileCheck %s --check-prefix=NPY

// NPY: result 0 is f8E4M3FN, which .npy cannot hold
// CHECK: 4xf8E4M3FN=[0.3, -448, 0.002, nan]
// CHECK: 2xf8E5M2=[0.8, inf]
// SAVED: 2xf8E5M2=[3, -8]
// LARGE: '70000' is not a value of type f8E5M2
func.func @main(%x: tensor<4xf32>, %small: tensor<2xf8E5M2>) -> (tensor<4xf8E4M3FN>, tensor<2xf8E5M2>) {
  %rounded = partita.cast %x : tensor<4xf32> to tensor<4xf8E4M3FN>
  %order = partita.constant dense<[1, 0]> : tensor<2xi32>
  %swapped = partita.gather %small[%order] : (tensor<2xf8E5M2>, tensor<2xi32>) -> tensor<2xf8E5M2>
  return %rounded, %swapped : tensor<4xf8E4M3FN>, tensor<2xf8E5M2>
}
