// RUN: partita-opt %s --partita-place-pipeline --partita-fuse-pipeline=freeze --schedule-bufferize | FileCheck %s

!w = tensor<16x16xf32>
!row = tensor<1x16xf32>
!rows = tensor<32x16xf32>
partita.global @state : tensor<16x16xf32, #place.on<[gpu 0, gpu 1]>>

// Two products of one weight share its packed form.
// CHECK-LABEL: schedule.func @prefill
// CHECK: schedule.persistent {{.*}} key "[[KEY:[0-9a-f]+]]"
// CHECK-NOT: schedule.persistent
func.func @prefill(%x: !rows) -> !rows {
  %w = partita.weight "w" : !w
  %0 = partita.matmul %x, %w : (!rows, !w) -> !rows
  %1 = partita.matmul %0, %w : (!rows, !w) -> !rows
  return %1 : !rows
}

// CHECK-LABEL: schedule.func @decode
// CHECK: schedule.persistent {{.*}} key "[[KEY]]"
func.func @decode(%x: !row) -> !row {
  %w = partita.weight "w" : !w
  %0 = partita.matmul %x, %w : (!row, !w) -> !row
  return %0 : !row
}

// Another view of the weight, or another weight, has another key.
// CHECK-LABEL: schedule.func @others
// CHECK-NOT: [[KEY]]
// CHECK: schedule.prepare
func.func @others(%x: !row) -> !row {
  %w = partita.weight "w" : !w
  %v = partita.weight "v" : !w
  %t = partita.transpose %w [1, 0] : !w to !w
  %0 = partita.matmul %x, %t : (!row, !w) -> !row
  %1 = partita.matmul %0, %v : (!row, !w) -> !row
  return %1 : !row
}

// Nothing that may change is packed. A global has all of its parts, used or not.
// CHECK-LABEL: schedule.func @reads
// CHECK: schedule.weight global "state" : {{.*}}gpu 0
// CHECK: schedule.weight global "state" : {{.*}}gpu 1
// CHECK-NOT: schedule.persistent
func.func @reads(%x: !row) -> !row {
  %state = partita.read @state : !w
  %written = partita.weight "written" : tensor<16x16xf32, #place.on<gpu 0>>
  %marked = partita.weight "marked" {partita.mutable} : tensor<16x16xf32, #place.on<gpu 0>>
  %0 = partita.matmul %x, %state : (!row, !w) -> !row
  %1 = partita.matmul %0, %written : (!row, tensor<16x16xf32, #place.on<gpu 0>>) -> !row
  %2 = partita.matmul %1, %marked : (!row, tensor<16x16xf32, #place.on<gpu 0>>) -> !row
  return %2 : !row
}

// Each part is changed where it is.
// CHECK-LABEL: schedule.func @writes
// CHECK: %[[A:.*]] = schedule.weight global "state"
// CHECK: %[[B:.*]] = schedule.weight global "state"
// CHECK-NOT: schedule.{{copy|temporary}}
// CHECK: schedule.launch {{.*}}() writes(%[[A]]) on 0
// CHECK: schedule.launch {{.*}}() writes(%[[B]]) on 1
// CHECK-NOT: schedule.copy
func.func @writes() {
  %state = partita.read @state : !w
  %0 = partita.exp %state : !w
  partita.update %state with %0 : !w, !w
  %written = partita.weight "written" : !w
  %1 = partita.neg %written : !w
  partita.update %written with %1 : !w, !w
  return
}
