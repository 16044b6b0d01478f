// Writes to an input and to a weight.
!vector = tensor<4xf32>

func.func @main(%x: !vector) -> !vector {
  %total = partita.weight "total" : !vector
  %sum = partita.add %total, %x : !vector
  %square = partita.mul %sum, %sum : !vector
  partita.update %total with %sum : !vector, !vector
  partita.update %x with %square : !vector, !vector
  return %square : !vector
}
