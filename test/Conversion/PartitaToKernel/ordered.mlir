// RUN: partita-opt %s --place-propagate --partita-decompose --partita-fuse -split-input-file \
// RUN:   -verify-diagnostics | FileCheck %s

// CHECK: kernel.store accumulate
// CHECK-NEXT: } {ordered}
func.func @survives_widening(%x: tensor<9xf16>, %sums: tensor<4xf16>, %at: tensor<9xi64>)
    -> tensor<4xf16> {
  %0 = partita.scatter ordered accumulate %x into %sums[%at]
      : (tensor<9xf16>, tensor<4xf16>, tensor<9xi64>) -> tensor<4xf16>
  return %0 : tensor<4xf16>
}

// -----

func.func @not_a_scatter(%x: tensor<9xf32>) {
  // expected-error @below {{is marked ordered, but is not a scatter}}
  %0 = partita.exp %x {partita.ordered} : tensor<9xf32>
  return
}
