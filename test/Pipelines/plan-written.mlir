// RUN: partita-opt %s --partita-place-pipeline='device-map=auto max-memory={"0":"10KiB"}' | FileCheck %s

// The first weight would stay, but a later function writes the last.
// CHECK: "a" = #place.on<gpu 0, memory = host>,
// CHECK-NEXT: "b" = #place.on<gpu 0, memory = host>,
// CHECK-NEXT: "c" = 0]

!t = tensor<1024xf32>

func.func @first() -> tensor<f32> {
  %a = partita.weight "a" : !t
  %0 = partita.reduce sum %a dims [0] : !t to tensor<f32>
  return %0 : tensor<f32>
}

func.func @second() -> tensor<f32> {
  %b = partita.weight "b" : !t
  %c = partita.weight "c" : !t
  %0 = partita.mul %b, %c : !t
  %1 = partita.reduce sum %0 dims [0] : !t to tensor<f32>
  return %1 : tensor<f32>
}

func.func @writes() {
  %c = partita.weight "c" : !t
  %0 = partita.neg %c : !t
  partita.update %c with %0 : !t, !t
  return
}
