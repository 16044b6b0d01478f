// The weight is split by columns. The ops after it stay split for as long as
// their sharding rules allow.

!columns = tensor<4x4xf32, #place.on<[gpu 0, gpu 1], split = 1>>
!t = tensor<2x4xf32>

func.func @main(%x: !t, %weight: !columns) -> !t {
  %product = partita.matmul %x, %weight : (!t, !columns) -> !t
  %powers = partita.exp %product : !t
  %shares = partita.softmax %powers dim 1 : !t
  return %shares : !t
}
