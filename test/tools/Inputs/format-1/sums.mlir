// A sum over two devices, then one over processes, in the generic form.
#pair = #place.mesh<[gpu 0, gpu 1]>
!columns = tensor<1x4xf32, #place.on<#pair, split = 1>>
!rows = tensor<4x2xf32, #place.on<#pair, split = 0>>
!partial = tensor<1x2xf32, #place.on<#pair, partial>>
!whole = tensor<1x2xf32, #place.on<#pair>>
!first = tensor<1x2xf32, #place.on<gpu 0>>

func.func @main(%x: !columns, %w: !rows) -> !first {
  %parts = partita.matmul %x, %w : (!columns, !rows) -> !partial
  %whole = place.transfer %parts : !partial to !whole
  %first = place.transfer %whole : !whole to !first
  %sum = "place.all_reduce"(%first) : (!first) -> !first
  return %sum : !first
}
