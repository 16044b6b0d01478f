// RUN: partita-opt %s --partita-place-pipeline --partita-fuse-pipeline=target=host -o /dev/null \
// RUN:   --remarks-filter='fusion|sharding|kernel' 2>&1 | FileCheck %s
// RUN: partita-opt %s --partita-place-pipeline --partita-fuse-pipeline=target=host -o /dev/null 2>&1 | count 0

!x = tensor<4x4xf32>
!columns = tensor<4x4xf32, #place.on<[gpu 0, gpu 1], split = 1>>
!halves = tensor<6xf32, #place.on<[gpu 0, gpu 1], split = 0>>
!heads = tensor<1x1x4x?xf32, #partita.sizes<size>>

func.func @sharding(%x: !columns, %six: !halves) -> (!x, tensor<4xf32>, tensor<3x2xf32>) {
  // CHECK-DAG: :[[@LINE+1]]:{{.*}}partita.softmax{{.*}}sharding{{.*}}operand #0 is gathered along dimension 1, as the op needs all of that dimension
  %p = partita.softmax %x dim 1 : (!columns) -> !x
  // CHECK-DAG: :[[@LINE+1]]:{{.*}}only sums are combined across devices
  %most = partita.reduce max %x dims [1] : !columns to tensor<4xf32>
  // CHECK-DAG: :[[@LINE+1]]:{{.*}}a dimension that runs along with it is no multiple of 2
  %wider = partita.reshape %six : !halves to tensor<3x2xf32>
  return %p, %most, %wider : !x, tensor<4xf32>, tensor<3x2xf32>
}

func.func @fusion(%x: !x) -> (!x, !x) {
  // CHECK-DAG: :[[@LINE+1]]:{{.*}}partita.exp{{.*}}fusion{{.*}}its result is written to memory, as a kernel reads each element many times
  %0 = partita.exp %x : !x
  // CHECK-DAG: :[[@LINE+1]]:{{.*}}as several kernels read it
  %1 = partita.log %x : !x
  %2 = partita.matmul %0, %1 : (!x, !x) -> !x
  %3 = partita.matmul %1, %x : (!x, !x) -> !x
  return %2, %3 : !x, !x
}

func.func @kernel(%x: !heads) -> !heads attributes {partita.symbols = #partita.symbols<size>} {
  // CHECK-DAG: :[[@LINE+1]]:{{.*}}partita.attention{{.*}}kernel{{.*}}all its scores are written to memory, as {{.*}} heads of size size
  %0 = partita.attention %x, %x, %x scale 1.0 : (!heads, !heads, !heads) -> !heads
  return %0 : !heads
}
