// RUN: partita-opt %s --partita-absorb-latents | FileCheck %s

!heads = tensor<9x4x16xf32>
!parts = tensor<9x4x8xf32>
!keys = tensor<9x4x10xf32>

// CHECK-LABEL: @shared_columns
// CHECK: partita.matmul {{.*}} : (tensor<4x9x8xf32>, tensor<4x8x6xf32>) -> tensor<4x9x6xf32>
// CHECK: partita.concat
// CHECK: %[[KEY:.*]] = partita.concat {{.*}} tensor<9x1x8xf32>
// CHECK: %[[VALUE:.*]] = partita.slice %[[KEY]] {{.*}} to tensor<9x1x6xf32>
// CHECK: partita.sequence_attention %{{.*}}, %[[KEY]], %[[VALUE]] scale 5.0{{.*}} -> tensor<9x4x6xf32>
// CHECK: partita.matmul {{.*}} : (tensor<4x9x6xf32>, tensor<4x6x8xf32>) -> tensor<4x9x8xf32>
func.func @shared_columns(%q: !keys, %latent: tensor<9x6xf32>, %w: tensor<6x64xf32>, %rest: tensor<9x2xf32>) -> !parts {
  %product = partita.matmul %latent, %w : (tensor<9x6xf32>, tensor<6x64xf32>) -> tensor<9x64xf32>
  %heads = partita.reshape %product : tensor<9x64xf32> to !heads
  %own = partita.slice %heads from [0, 0, 0] step [1, 1, 1] : !heads to !parts
  %v = partita.slice %heads from [0, 0, 8] step [1, 1, 1] : !heads to !parts
  %shared = partita.broadcast %rest dims [0, 2] : tensor<9x2xf32> to tensor<9x4x2xf32>
  %k = partita.concat %own, %shared dim 2 : (!parts, tensor<9x4x2xf32>) -> !keys
  %0 = partita.sequence_attention %q, %k, %v scale 0.5 : (!keys, !keys, !parts) -> !parts
  return %0 : !parts
}

// CHECK-LABEL: @columns_of_each_head
// CHECK: partita.sequence_attention %arg0
func.func @columns_of_each_head(%q: !keys, %latent: tensor<9x6xf32>, %w: tensor<6x64xf32>, %rest: tensor<9x4x2xf32>) -> !parts {
  %product = partita.matmul %latent, %w : (tensor<9x6xf32>, tensor<6x64xf32>) -> tensor<9x64xf32>
  %heads = partita.reshape %product : tensor<9x64xf32> to !heads
  %own = partita.slice %heads from [0, 0, 0] step [1, 1, 1] : !heads to !parts
  %v = partita.slice %heads from [0, 0, 8] step [1, 1, 1] : !heads to !parts
  %k = partita.concat %own, %rest dim 2 : (!parts, tensor<9x4x2xf32>) -> !keys
  %0 = partita.sequence_attention %q, %k, %v scale 0.5 : (!keys, !keys, !parts) -> !parts
  return %0 : !parts
}

// CHECK-LABEL: @wide_latent
// CHECK: partita.sequence_attention %arg0
func.func @wide_latent(%q: !parts, %latent: tensor<9x32xf32>, %w: tensor<32x64xf32>) -> !parts {
  %product = partita.matmul %latent, %w : (tensor<9x32xf32>, tensor<32x64xf32>) -> tensor<9x64xf32>
  %heads = partita.reshape %product : tensor<9x64xf32> to !heads
  %k = partita.slice %heads from [0, 0, 0] step [1, 1, 1] : !heads to !parts
  %v = partita.slice %heads from [0, 0, 8] step [1, 1, 1] : !heads to !parts
  %0 = partita.sequence_attention %q, %k, %v scale 0.5 : (!parts, !parts, !parts) -> !parts
  return %0 : !parts
}
