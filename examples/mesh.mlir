// Data parallelism by tensor parallelism. The batch is split along `dp`, and the
// first matrix by columns along `tp`. The rest follows from those two.
//
//   partita-run mesh.mlir --devices=4 --input=2x2xf32=1,2,3,4 --input=2x2xf32=1,0,0,-1 --input=2x2xf32=1,1,2,2

#grid = #place.mesh<[gpu 0, gpu 1, gpu 2, gpu 3] as [dp = 2, tp = 2]>
!batch = tensor<2x2xf32, #place.on<#grid, split = [dp = 0]>>
!columns = tensor<2x2xf32, #place.on<#grid, split = [tp = 1]>>
!t = tensor<2x2xf32>

func.func @main(%x: !batch, %up: !columns, %down: !t) -> !t {
  %hidden = partita.matmul %x, %up : (!batch, !columns) -> !t
  %size = partita.abs %hidden : !t
  %y = partita.matmul %size, %down : (!t, !t) -> !t
  return %y : !t
}
