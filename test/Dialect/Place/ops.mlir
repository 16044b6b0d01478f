// RUN: partita-opt %s | partita-opt | FileCheck %s
// RUN: partita-opt %s --mlir-print-op-generic | partita-opt | FileCheck %s
// RUN: partita-opt %s --emit-bytecode | partita-opt | FileCheck %s

// CHECK: place.device_map [
// CHECK-NEXT: "embed" = 0,
// CHECK-NEXT: "layers.0" = "disk",
// CHECK-NEXT: "layers.1" = #place.on<gpu 1, memory = host>,
// CHECK-NEXT: "" = "cpu"]
place.device_map ["embed" = 0, "layers.0" = "disk", "layers.1" = #place.on<gpu 1, memory = host>, "" = "cpu"]

#pair = #place.mesh<[gpu 0, gpu 1]>
!on0 = tensor<4xf32, #place.on<gpu 0>>
!on1 = tensor<4xf32, #place.on<gpu 1>>

// CHECK-LABEL: @transfers
func.func @transfers(%x: tensor<?x4xf32, [#partita.sizes<n>, #place.on<#pair, partial>]>) {
  // CHECK: place.transfer {{.*}}[gpu 0, gpu 1], partial>]> to {{.*}}[gpu 0, gpu 1], split = 1>]>
  %0 = place.transfer %x : tensor<?x4xf32, [#partita.sizes<n>, #place.on<#pair, partial>]>
                        to tensor<?x4xf32, [#partita.sizes<n>, #place.on<#pair, split = 1>]>
  return
}

// CHECK-LABEL: @collectives
func.func @collectives(%a: !on0, %b: !on1) {
  // CHECK: place.collective all_reduce %arg0, %arg1
  %0:2 = place.collective all_reduce %a, %b : (!on0, !on1) -> (!on0, !on1)
  // CHECK: place.collective all_gather
  %1:2 = place.collective all_gather %a, %b
      : (!on0, !on1) -> (tensor<2x4xf32, #place.on<gpu 0>>, tensor<2x4xf32, #place.on<gpu 1>>)
  // CHECK: place.collective reduce_scatter
  %2:2 = place.collective reduce_scatter %1#0, %1#1
      : (tensor<2x4xf32, #place.on<gpu 0>>, tensor<2x4xf32, #place.on<gpu 1>>) -> (!on0, !on1)
  return
}

// CHECK-LABEL: @among_processes
func.func @among_processes(%x: tensor<4xf32>) {
  // CHECK-COUNT-2: place.collective all_reduce over "dp" processes %arg0 : (tensor<4xf32>) -> tensor<4xf32>
  %0 = place.collective all_reduce over "dp" processes %x : (tensor<4xf32>) -> tensor<4xf32>
  %1 = place.all_reduce %x : tensor<4xf32> to tensor<4xf32>
  return
}

#grid = #place.mesh<[gpu 0, gpu 1, gpu 2, gpu 3] as [dp = 2, tp = 2]>
// CHECK-LABEL: @axes
// CHECK-SAME: #place.on<[gpu 0, gpu 1, gpu 2, gpu 3] as [dp = 2, tp = 2], split = [dp = 1, tp = 0]>
// CHECK-SAME: as [dp = 2, tp = 2], split = [dp = 0], partial = [tp]>
// CHECK-SAME: #place.on<[gpu 0, gpu 1], split = 1>
func.func private @axes(tensor<4x4xf32, #place.on<#grid, split = [tp = 0, dp = 1]>>,
                        tensor<4x4xf32, #place.on<#grid, partial = [tp], split = [dp = 0]>>,
                        tensor<4x4xf32, #place.on<[gpu 0, gpu 1] as [tp = 2], split = 1>>)

// RUN: partita-opt %s --canonicalize | FileCheck %s --check-prefix=FOLDED
// The other processes wait for a sum, even if this one does not use it.
// FOLDED-LABEL: @among_processes
// FOLDED-COUNT-2: place.collective
// FOLDED-LABEL: @round_trip
// FOLDED-NEXT: return %arg0
func.func @round_trip(%x: !on0) -> !on0 {
  %there = place.transfer %x : !on0 to !on1
  %back = place.transfer %there : !on1 to !on0
  return %back : !on0
}
