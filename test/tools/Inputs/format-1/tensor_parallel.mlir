// One product, with its sum split over two GPUs. Each multiplies half of the
// columns by half of the rows, and the last transfer becomes an all-reduce.

#pair = #place.mesh<[gpu 0, gpu 1]>
!columns = tensor<?x4xf32, [#partita.sizes<batch>, #place.on<#pair, split = 1>]>
!rows = tensor<4x2xf32, #place.on<#pair, split = 0>>
!partial = tensor<?x2xf32, [#partita.sizes<batch>, #place.on<#pair, partial>]>
!whole = tensor<?x2xf32, [#partita.sizes<batch>, #place.on<#pair>]>

func.func @main(%x: !columns, %w: !rows) -> !whole
    attributes {partita.symbols = #partita.symbols<batch>} {
  %parts = partita.matmul %x, %w : (!columns, !rows) -> !partial
  %sum = place.transfer %parts : !partial to !whole
  return %sum : !whole
}
