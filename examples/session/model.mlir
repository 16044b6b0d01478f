// The smallest model that main.c can run. Its cache is the sum of the embeddings
// of all tokens so far, which is also its logits.

!tokens = tensor<1x?xi64, #partita.sizes<length>>
!indices = tensor<1x?x4xi64, #partita.sizes<length>>
!rows = tensor<1x?x4xf32, #partita.sizes<length>>
!sum = tensor<1x4xf32>
!logits = tensor<1x1x4xf32>

partita.global @cache : !sum

func.func @prefill(%tokens: !tokens) -> !logits
    attributes {partita.symbols = #partita.symbols<length in [1, 64]>} {
  %table = partita.weight "embedding" : tensor<4x4xf32>
  %indices = partita.broadcast %tokens dims [0, 1] : !tokens to !indices
  %rows = partita.gather %table[%indices, dim 2] : (tensor<4x4xf32>, !indices) -> !rows
  %added = partita.reduce sum %rows dims [1] : !rows to !sum
  %before = partita.read @cache : !sum
  %after = partita.add %before, %added : !sum
  partita.update %before with %after : !sum, !sum
  %logits = partita.reshape %after : !sum to !logits
  return %logits : !logits
}

func.func @decode(%token: tensor<1x1xi64>) -> !logits {
  %table = partita.weight "embedding" : tensor<4x4xf32>
  %indices = partita.broadcast %token dims [0, 1] : tensor<1x1xi64> to tensor<1x4xi64>
  %added = partita.gather %table[%indices, dim 1] : (tensor<4x4xf32>, tensor<1x4xi64>) -> !sum
  %before = partita.read @cache : !sum
  %after = partita.add %before, %added : !sum
  partita.update %before with %after : !sum, !sum
  %logits = partita.reshape %after : !sum to !logits
  return %logits : !logits
}
