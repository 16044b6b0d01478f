// RUN: partita-opt %s -split-input-file -verify-diagnostics

!on0 = tensor<4xf32, #place.on<gpu 0>>
!on1 = tensor<4xf32, #place.on<gpu 1>>
// expected-note @below {{operand #1 is defined here}}
func.func @wrong_device(%x: !on0, %y: !on1) {
  // expected-error @below {{operand #0 is on gpu 0, but operand #1 is on gpu 1; move one with 'place.transfer'}}
  %0 = partita.add %x, %y : (!on0, !on1) -> !on0
  return
}

// -----

!stored = tensor<4xf32, #place.on<gpu 0, memory = host>>
func.func @offloaded_operand() {
  %w = partita.weight "w" : !stored
  // expected-error @below {{operand #0 is on the host (offloaded from gpu 0), where only 'place.transfer' may use it}}
  %0 = partita.neg %w : (!stored) -> tensor<4xf32>
  return
}

// -----

// expected-error @below {{a mesh lists gpu 1 twice}}
#mesh = #place.mesh<[gpu 1, gpu 1]>

// -----

// expected-error @below {{device -1 is not between 0 and 1023}}
#on = #place.on<gpu -1>

// -----

// expected-error @below {{expected a device, such as 'gpu 0', or a mesh}}
#on = #place.on<cuda 0>

// -----

// expected-error @below {{whose dimension 0 cannot be split into 2 equal blocks}}
%w = partita.weight "w" : tensor<5xf32, #place.on<[gpu 0, gpu 1], split = 0>>

// -----

// expected-error @below {{lists "a" twice}}
place.device_map ["a" = 0, "a" = 1]

// -----

// expected-error @below {{maps "a" to "tpu", which is not a number from 0 to 1023, "cpu" or "disk"}}
place.device_map ["a" = "tpu"]

// -----

// expected-note @below {{the first is here}}
place.device_map ["a" = 0]
// expected-error @below {{is the module's second device map}}
place.device_map ["b" = 0]

// -----

func.func @transfer_to_nowhere(%x: tensor<4xf32>) {
  // expected-error @below {{result must have a placement}}
  %0 = place.transfer %x : tensor<4xf32> to tensor<4xf32>
  return
}

// -----

func.func @transfer_to_parts(%x: tensor<4xf32>) {
  // expected-error @below {{result cannot be partial}}
  %0 = place.transfer %x : tensor<4xf32> to tensor<4xf32, #place.on<[gpu 0, gpu 1], partial>>
  return
}

// -----

func.func @transfer_casts(%x: tensor<4xf32>) {
  // expected-error @below {{may change only the placement}}
  %0 = place.transfer %x : tensor<4xf32> to tensor<4xf16, #place.on<gpu 0>>
  return
}

// -----

!on0 = tensor<4xf32, #place.on<gpu 0>>
func.func @two_ranks_on_one_device(%x: !on0) {
  // expected-error @below {{needs input and result #1 on one device, which no other rank has}}
  %0:2 = place.collective all_reduce %x, %x : (!on0, !on0) -> (!on0, !on0)
  return
}

// -----

!on0 = tensor<4xf32, #place.on<gpu 0>>
!on1 = tensor<4xf32, #place.on<gpu 1>>
func.func @gather_without_a_stack(%x: !on0, %y: !on1) {
  // expected-error @below {{has 'tensor<4xf32>' where 'tensor<2x4xf32>' is needed}}
  %0:2 = place.collective all_gather %x, %y : (!on0, !on1) -> (!on0, !on1)
  return
}

// -----

// expected-error @below {{a mesh has 2 devices, but its axes have room for 4}}
#mesh = #place.mesh<[gpu 0, gpu 1] as [dp = 2, tp = 2]>

// -----

// expected-error @below {{a mesh lists the axis "dp" twice}}
#mesh = #place.mesh<[gpu 0, gpu 1] as [dp = 2, dp = 1]>

// -----

// expected-error @below {{a mesh needs one or more axes, each with a size}}
#mesh = #place.mesh<gpu 0 as []>

// -----

// expected-error @below {{the mesh has no axis "pp"}}
#on = #place.on<[gpu 0, gpu 1, gpu 2, gpu 3] as [dp = 2, tp = 2], split = [pp = 0]>

// -----

// expected-error @below {{two axes split dimension 0}}
#on = #place.on<[gpu 0, gpu 1, gpu 2, gpu 3] as [dp = 2, tp = 2], split = [dp = 0, tp = 0]>

// -----

// expected-error @below {{the axis "tp" may have only one of 'split' and 'partial'}}
#on = #place.on<[gpu 0, gpu 1, gpu 2, gpu 3] as [dp = 2, tp = 2], split = [tp = 0], partial = [tp]>

// -----

func.func @gather_among_processes(%x: tensor<4xf32>) {
  // expected-error @below {{among processes must be an all-reduce of one tensor}}
  %0 = place.collective all_gather over "dp" processes %x : (tensor<4xf32>) -> tensor<2x4xf32>
  return
}
