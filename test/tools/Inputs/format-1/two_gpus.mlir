// Placement written out in the types. Without the transfer, the verifier would
// refuse the product and name both devices.

!on0 = tensor<2x2xf32, #place.on<gpu 0>>
!on1 = tensor<2x2xf32, #place.on<gpu 1>>

func.func @main(%a: !on0, %b: !on1) -> !on1 {
  %square = partita.mul %a, %a : !on0
  %moved = place.transfer %square : !on0 to !on1
  %product = partita.matmul %moved, %b : (!on1, !on1) -> !on1
  return %product : !on1
}
