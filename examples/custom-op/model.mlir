// partita-opt model.mlir --load-dialect-plugin=./libLab.so --partita-pipeline=target=host \
//   | partita-run - --target=host --input=2x4xf32=1,2,4,8,3,1,4,1

!x = tensor<2x4xf32>
!rows = tensor<2x4xf32, #place.on<[gpu 0, gpu 1], split = 0>>

func.func @main(%whole: !x) -> (!x, tensor<2xf32>, tensor<2xf32>) {
  %x = place.transfer %whole : !x to !rows
  %before = lab.roll %x : (!rows) -> !x
  %steps = partita.sub %x, %before : (!rows, !x) -> !x
  %least, %greatest = lab.range %steps : (!x) -> (tensor<2xf32>, tensor<2xf32>)
  %ramped = lab.ramp %steps : (!x) -> !x
  return %ramped, %least, %greatest : !x, tensor<2xf32>, tensor<2xf32>
}
