// Four layers without a device map.
!rows = tensor<?x8xf32, #partita.sizes<batch>>
!matrix = tensor<8x8xf32>

func.func @main(%x0: !rows) -> !rows
    attributes {partita.symbols = #partita.symbols<batch in [1, 8]>} {
  %w0 = partita.weight "layers.0.weight" : !matrix
  %p0 = partita.matmul %x0, %w0 : (!rows, !matrix) -> !rows loc("layers.0")
  %x1 = partita.neg %p0 : !rows loc("layers.0")
  %w1 = partita.weight "layers.1.weight" : !matrix
  %p1 = partita.matmul %x1, %w1 : (!rows, !matrix) -> !rows loc("layers.1")
  %x2 = partita.neg %p1 : !rows loc("layers.1")
  %w2 = partita.weight "layers.2.weight" : !matrix
  %p2 = partita.matmul %x2, %w2 : (!rows, !matrix) -> !rows loc("layers.2")
  %x3 = partita.neg %p2 : !rows loc("layers.2")
  %w3 = partita.weight "layers.3.weight" : !matrix
  %p3 = partita.matmul %x3, %w3 : (!rows, !matrix) -> !rows loc("layers.3")
  %x4 = partita.neg %p3 : !rows loc("layers.3")
  return %x4 : !rows
}
