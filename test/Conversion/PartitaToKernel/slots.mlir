// RUN: partita-opt %s -partita-place-pipeline -partita-fuse-pipeline | partita-opt | FileCheck %s
// RUN: partita-opt %s -partita-place-pipeline -partita-fuse-pipeline -partita-schedule-pipeline | FileCheck %s --check-prefix=PLACE --implicit-check-not=schedule.copy
// RUN: partita-opt %s -partita-place-pipeline=tensor-parallel=2 | FileCheck %s --check-prefix=SPLIT
// RUN: partita-opt %s -partita-place-pipeline -partita-fuse-pipeline -convert-kernel-to-vector | FileCheck %s --check-prefix=HOST
// RUN: partita-opt %s -partita-place-pipeline -partita-fuse-pipeline=target=cuda -convert-kernel-to-tile -canonicalize | FileCheck %s --check-prefix=GPU --implicit-check-not=gpu.barrier

!runs = tensor<2x5xi32>
!heads = tensor<9x4x128xf32>
!states = tensor<6x4x128x128xf32>
!rows = tensor<9x64xbf16>
!inputs = tensor<6x3x64xbf16>

partita.global @states : !states
partita.global @inputs {place.split = 2} : !inputs

// The state is read from the buffer that it is written to, and a head's decay
// is not spread in memory.
// CHECK: kernel.state_scan [2, 9, 4, 128, 128] start
// CHECK: initial(
// CHECK: kernel.load %[[STATES:arg[0-9]+]][{{.*}}] if
// CHECK: decay(%[[T:.*]], %[[H:.*]], %{{.*}}) {
// CHECK-NEXT: kernel.load %{{.*}}[4 * %[[T]] + %[[H]]]
// CHECK-NEXT: math.exp
// CHECK: final(
// CHECK: kernel.store %{{.*}}, %[[STATES]][{{.*}}] if
// CHECK-LABEL: func.func @recurrence
// CHECK-NEXT: %[[OLD:.*]] = partita.read @states
// CHECK-NEXT: schedule.dispatch {{.*}} into %[[OLD]]
// CHECK-NEXT: partita.update
// PLACE-LABEL: schedule.func @recurrence
// The state is split by heads even though no operand is.
// SPLIT-COUNT-2: partita.slot_recurrence {{.*}} -> (tensor<6x2x128x128xf32, {{.*}}>, tensor<9x2x128xf32,
// HOST: vector.fma {{.*}} : vector<
// HOST: vector.shuffle
// GPU: tile.load {{.*}} run [1, 4] : memref<0xf32>, tensor<16x128xi64
// GPU: scf.for
// GPU-COUNT-2: tile.reduce addf
// GPU: tile.store {{.*}} run [1, 4]
func.func @recurrence(%q: !heads, %k: !heads, %v: !heads, %g: tensor<9x4xf32>, %runs: !runs) -> !heads {
  %decay = partita.broadcast %g dims [0, 1] : tensor<9x4xf32> to !heads
  %old = partita.read @states : !states
  %new, %o = partita.slot_recurrence %q, %k, %v decay %decay rate %g runs %runs slots %old
      : (!heads, !heads, !heads, !heads, tensor<9x4xf32>, !runs, !states) -> (!states, !heads)
  partita.update %old with %new : !states, !states
  return %o : !heads
}

// PLACE-LABEL: schedule.func @convolution
// SPLIT-COUNT-2: partita.slot_convolution {{.*}} -> (tensor<6x3x32xbf16, {{.*}}>, tensor<9x32xbf16,
func.func @convolution(%x: !rows, %w: tensor<64x4xbf16>, %runs: !runs, %owners: tensor<9xi32>) -> !rows {
  %old = partita.read @inputs : !inputs
  %new, %y = partita.slot_convolution %x, %w runs %runs owners %owners slots %old
      : (!rows, tensor<64x4xbf16>, !runs, tensor<9xi32>, !inputs) -> (!inputs, !rows)
  partita.update %old with %new : !inputs, !inputs
  return %y : !rows
}
