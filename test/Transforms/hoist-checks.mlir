// RUN: partita-opt %s --partita-place-pipeline --partita-hoist-checks | FileCheck %s
// RUN: partita-opt %s --partita-place-pipeline --partita-fuse-pipeline=target=cuda \
// RUN:   | FileCheck %s --check-prefix=FUSED

!square = tensor<4x4xf32>
!cache = tensor<9x4xf32>
!indices = tensor<4x4xi64>

// CHECK-LABEL: @one_check_serves_both
// CHECK: %[[NEXT:.*]] = partita.add
// CHECK: partita.assert %{{.*}}, %[[NEXT]], "an index is out of range for dimension 0, of size 9"
// CHECK-NOT: partita.assert
// CHECK: partita.matmul
// CHECK: partita.scatter {{.*}} {indices_checked}
// CHECK: partita.gather {{.*}} {indices_checked}
// FUSED-LABEL: @one_check_serves_both
// FUSED-NEXT: schedule.dispatch {{.*}} checks [
// FUSED-NOT: checks [
// FUSED: return
func.func @one_check_serves_both(%x: !square, %cache: !cache, %at: tensor<4xi64>) -> (!cache, !square) {
  %0 = partita.matmul %x, %x : (!square, !square) -> !square
  %next = partita.add %at, %at : tensor<4xi64>
  %rows = partita.broadcast %next dims [0] : tensor<4xi64> to !indices
  %1 = partita.scatter %0 into %cache[%rows, dim 1] : (!square, !cache, !indices) -> !cache
  %2 = partita.gather %1[%rows, dim 1] : (!cache, !indices) -> !square
  return %1, %2 : !cache, !square
}

// CHECK-LABEL: @a_later_check_has_to_stay
// CHECK-NOT: partita.assert
// CHECK-NOT: indices_checked
// CHECK: return
func.func @a_later_check_has_to_stay(%x: !square, %at: !indices) -> !square {
  %0 = partita.matmul %x, %x : (!square, !square) -> !square
  %1 = partita.gather %0[%at, dim 1] : (!square, !indices) -> !square
  %computed = partita.cast %0 : !square to !indices
  %2 = partita.gather %1[%computed, dim 1] : (!square, !indices) -> !square
  return %2 : !square
}

// CHECK-LABEL: @an_unused_index_is_not_checked
// CHECK-NOT: partita.assert
// CHECK: return
func.func @an_unused_index_is_not_checked(%x: !square, %at: tensor<4xi64>) -> tensor<4x0xf32> {
  %0 = partita.matmul %x, %x : (!square, !square) -> !square
  %none = partita.broadcast %at dims [0] : tensor<4xi64> to tensor<4x0xi64>
  %1 = partita.gather %0[%none, dim 0] : (!square, tensor<4x0xi64>) -> tensor<4x0xf32>
  return %1 : tensor<4x0xf32>
}
