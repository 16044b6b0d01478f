// RUN: partita-opt %s --place-microbatch=count=2 -split-input-file -verify-diagnostics | FileCheck %s

// Each part runs to its end before the next starts, and the weight's work is shared.
// CHECK-LABEL: @uneven_parts
// CHECK: %[[W:.*]] = partita.neg
// CHECK: %[[FIRST:.*]] = partita.slice %arg0 from [0, 0] {{.*}} to tensor<2x4xf32>
// CHECK: partita.matmul %[[FIRST]], %[[W]]
// CHECK: %[[A:.*]] = partita.exp
// CHECK: %[[SECOND:.*]] = partita.slice %arg0 from [2, 0] {{.*}} to tensor<3x4xf32>
// CHECK: partita.matmul %[[SECOND]], %[[W]]
// CHECK: %[[B:.*]] = partita.exp
// CHECK: partita.concat %[[A]], %[[B]] dim 0
func.func @uneven_parts(%x: tensor<5x4xf32>) -> tensor<5x4xf32> {
  %stored = partita.weight "w" : tensor<4x4xf32>
  %w = partita.neg %stored : tensor<4x4xf32>
  %0 = partita.matmul %x, %w : (tensor<5x4xf32>, tensor<4x4xf32>) -> tensor<5x4xf32>
  %1 = partita.exp %0 : tensor<5x4xf32>
  return %1 : tensor<5x4xf32>
}

// CHECK-LABEL: @has_no_batch
// CHECK-NOT: partita.slice
// CHECK: return
func.func @has_no_batch(%x: tensor<4xf32>) -> tensor<4xf32> attributes {partita.no_batch} {
  %0 = partita.exp %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

!rows = tensor<?xbf16, #partita.sizes<n>>

// The parts' sums stay wide, and the division comes once, after them.
// CHECK-LABEL: @mean
// CHECK-COUNT-2: partita.reduce sum {{.*}}n floordiv 2{{.*}} to tensor<f32>
// CHECK: partita.add {{.*}} : tensor<f32>
// CHECK: partita.cast {{.*}} to tensor<bf16>
// CHECK-NEXT: partita.div
func.func @mean(%x: !rows, %count: tensor<bf16>) -> tensor<bf16>
    attributes {partita.symbols = #partita.symbols<n>} {
  %sum = partita.reduce sum %x dims [0] : !rows to tensor<bf16>
  %mean = partita.div %sum, %count : tensor<bf16>
  return %mean : tensor<bf16>
}

// -----

func.func @feedback(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{'partita.reduce' combines its rows, and the result feeds back into them}}
  %sum = partita.reduce sum %x dims [0] : tensor<4xf32> to tensor<f32>
  %sums = partita.broadcast %sum dims [] : tensor<f32> to tensor<4xf32>
  // expected-note @below {{in this 'partita.div'}}
  %0 = partita.div %x, %sums : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// A count of labels is taken from the whole batch, and so may feed back. Each
// part's rows are added to the table that the part before it left.
// CHECK-LABEL: @table_gradient
// CHECK: partita.reduce sum %arg0 dims [0] : tensor<4xi64>
// CHECK: %[[FIRST:.*]] = partita.scatter accumulate %{{.*}} into %arg2
// CHECK: %[[SECOND:.*]] = partita.scatter accumulate %{{.*}} into %[[FIRST]]
// CHECK: return %[[SECOND]]
func.func @table_gradient(%ids: tensor<4xi64>, %rows: tensor<4xf32>, %table: tensor<9xf32>) -> tensor<9xf32> {
  %count = partita.reduce sum %ids dims [0] : tensor<4xi64> to tensor<i64>
  %counts = partita.broadcast %count dims [] : tensor<i64> to tensor<4xi64>
  %0 = partita.cast %counts : tensor<4xi64> to tensor<4xf32>
  %1 = partita.div %rows, %0 : tensor<4xf32>
  %2 = partita.scatter accumulate %1 into %table[%ids] : (tensor<4xf32>, tensor<9xf32>, tensor<4xi64>) -> tensor<9xf32>
  return %2 : tensor<9xf32>
}

// -----

// CHECK-LABEL: @counts_choices
// CHECK-NOT: partita.slice
// CHECK: return
func.func @counts_choices(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %chosen = partita.compare lt %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  %ones = partita.cast %chosen : tensor<4xi1> to tensor<4xf32>
  // expected-warning @below {{the batch runs whole, not in microbatches: 'partita.reduce'}}
  %count = partita.reduce sum %ones dims [0] : tensor<4xf32> to tensor<f32>
  %counts = partita.broadcast %count dims [] : tensor<f32> to tensor<4xf32>
  // expected-note @below {{in this 'partita.mul'}}
  %0 = partita.mul %x, %counts : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: @interleaves_rows
// CHECK-NOT: partita.slice
// CHECK: return
func.func @interleaves_rows(%x: tensor<4x3xf32>) -> tensor<3x4xf32> {
  %t = partita.transpose %x [1, 0] : tensor<4x3xf32> to tensor<3x4xf32>
  // expected-warning @below {{the batch runs whole, not in microbatches: 'partita.reshape'}}
  %flat = partita.reshape %t : tensor<3x4xf32> to tensor<12xf32>
  %negated = partita.neg %flat : tensor<12xf32>
  %back = partita.reshape %negated : tensor<12xf32> to tensor<3x4xf32>
  // expected-note @below {{in this 'partita.add'}}
  %0 = partita.add %t, %back : tensor<3x4xf32>
  return %0 : tensor<3x4xf32>
}
