// A decoder of two layers, with no cache. The option `steps` turns it into the
// functions that the engine calls. Its weights are random bits, so it needs no
// checkpoint. Without that option, it takes its tokens as one sequence:
//
//   partita-run decoder.mlir --input=3xi64=7,8,9 --input=3xi64=0,1,2 --input=1xi64=2
//   partita-compile decoder.mlir --steps='{"context": 512}'

!ids = tensor<?xi64, #partita.sizes<tokens>>
!rows = tensor<?xi64, #partita.sizes<rows>>
!indices = tensor<?x32xi64, #partita.sizes<tokens>>
!state = tensor<?x32xf32, #partita.sizes<tokens>>
!joined = tensor<?x64xf32, #partita.sizes<tokens>>
!heads = tensor<?x4x16xf32, #partita.sizes<tokens>>
!queries = tensor<?x2x16xf32, #partita.sizes<tokens>>
!keys = tensor<?x1x16xf32, #partita.sizes<tokens>>
!picks = tensor<?x32xi64, #partita.sizes<rows>>
!last = tensor<?x32xf32, #partita.sizes<rows>>
!logits = tensor<?x64xf32, #partita.sizes<rows>>
!bits = tensor<32x64xi64>
!matrix = tensor<32x64xf32>

func.func private @random(%seed: !bits) -> !matrix {
  %row = partita.iota dim 0 : !bits
  %column = partita.iota dim 1 : !bits
  %bits = partita.philox key %seed stream %row counter %column : (!bits, !bits, !bits) -> !bits
  %bytes = partita.cast %bits : !bits to tensor<32x64xi8>
  %floats = partita.cast %bytes : tensor<32x64xi8> to !matrix
  %scale = partita.full(0.00390625 : f32) : !matrix
  %matrix = partita.mul %floats, %scale : !matrix
  return %matrix : !matrix
}

func.func private @layer(%x: !state, %seed: !bits) -> !state
    attributes {partita.symbols = #partita.symbols<tokens in [1, 65536]>} {
  %ones = partita.full(1.0 : f32) : tensor<32xf32>
  %normed = partita.rms_norm %x, %ones eps 1.0e-6 : (!state, tensor<32xf32>) -> !state
  %w = func.call @random(%seed) : (!bits) -> !matrix
  %joined = partita.matmul %normed, %w : (!state, !matrix) -> !joined
  %heads = partita.reshape %joined : !joined to !heads
  %q = partita.slice %heads from [0, 0, 0] step [1, 1, 1] : !heads to !queries
  %k = partita.slice %heads from [0, 2, 0] step [1, 1, 1] : !heads to !keys
  %v = partita.slice %heads from [0, 3, 0] step [1, 1, 1] : !heads to !keys
  %o = partita.sequence_attention %q, %k, %v scale 0.25 : (!queries, !keys, !keys) -> !queries
  %mixed = partita.reshape %o : !queries to !state
  %sum = partita.add %x, %mixed : !state
  return %sum : !state
}

func.func @forward(%ids: !ids, %positions: !ids, %rows: !rows) -> !logits
    attributes {partita.symbols = #partita.symbols<tokens in [1, 65536], rows in [1, 65536]>} {
  %seed0 = partita.full(0 : i64) : !bits
  %columns = func.call @random(%seed0) : (!bits) -> !matrix
  %table = partita.transpose %columns [1, 0] : !matrix to tensor<64x32xf32>
  %tokens = partita.broadcast %ids dims [0] : !ids to !indices
  %embedded = partita.gather %table[%tokens, dim 1] : (tensor<64x32xf32>, !indices) -> !state

  %at = partita.broadcast %positions dims [0] : !ids to !indices
  %channel = partita.iota dim 1 : !indices
  %turns = partita.mul %at, %channel : !indices
  %angles = partita.cast %turns : !indices to !state
  %waves = partita.sin %angles : !state
  %x0 = partita.add %embedded, %waves : !state

  %seed1 = partita.full(1 : i64) : !bits
  %x1 = func.call @layer(%x0, %seed1) : (!state, !bits) -> !state
  %seed2 = partita.full(2 : i64) : !bits
  %x2 = func.call @layer(%x1, %seed2) : (!state, !bits) -> !state

  %picks = partita.broadcast %rows dims [0] : !rows to !picks
  %last = partita.gather %x2[%picks, dim 1] : (!state, !picks) -> !last
  %seed3 = partita.full(3 : i64) : !bits
  %head = func.call @random(%seed3) : (!bits) -> !matrix
  %logits = partita.matmul %last, %head : (!last, !matrix) -> !logits
  return %logits : !logits
}
