//===- PagedOps.td - Attention over a cache of pages -------*- tablegen -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PARTITA_IR_PAGEDOPS_TD
#define PARTITA_DIALECT_PARTITA_IR_PAGEDOPS_TD

include "partita/Dialect/Partita/IR/PartitaBase.td"

class Partita_PagedOp<string mnemonic, list<Trait> traits>
    : Partita_Op<mnemonic, traits # [AttrSizedOperandSegments, Partita_InferTypes]> {
  dag pages = (ins 3DTensorOf<[Partita_Float]>:$query,
                   4DTensorOf<[Partita_Float, I8]>:$keys,
                   Optional<4DTensorOf<[F32]>>:$key_scales,
                   Optional<4DTensorOf<[Partita_Float, I8]>>:$values,
                   Optional<4DTensorOf<[F32]>>:$value_scales,
                   2DTensorOf<[I32]>:$runs, 2DTensorOf<[I32]>:$table);
  dag scores = (ins Partita_ExprAttr:$longest, F64Attr:$scale,
                    OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$window,
                    OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$chunk,
                    OptionalAttr<F64Attr>:$soft_cap,
                    OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$value_size);
  let hasVerifier = 1;
}

def Partita_PagedAttentionOp : Partita_PagedOp<"paged_attention",
    [Partita_Shardable, Partita_Decomposable,
     DeclareOpInterfaceMethods<Partita_CostOpInterface, ["countBytesRead"]>]> {
  let summary = "Causal attention for runs of tokens whose keys lie in pages";
  let description = [{
    The tokens are cut into runs, each of one sequence. A row of `runs` starts
    with the run's first token, its length, which is at most `longest`, and the
    number of tokens that its sequence had before. Key `j` of run `r` is row
    `j mod page tokens` of page `table[r, j floordiv page tokens]`.

    | Tensor | Shape |
    |---|---|
    | `query` | `[tokens, heads, head size]` |
    | `keys` | `[pages, key heads, page tokens, head size]` |
    | `values` | `[pages, key heads, page tokens, value size]` |
    | `runs` | `[runs, 5]` |
    | `table` | `[runs, pages of a run]` |
    | `owners` | `[tokens]`: the run of each |
    | `sinks` | `[heads]`: a score that joins the softmax, and has no value |
    | result | `[tokens, heads, value size]` |

    Consecutive heads share a key head. Without `values`, the first `value_size`
    columns of the keys stand for them. A token sees the keys up to its own: only
    the last `window` of them, and only those in its own aligned `chunk`. With
    `soft_cap`, a scaled score `s` becomes `soft_cap * tanh(s / soft_cap)`.

    Keys and values have the element type of the query, or are `i8` with scales
    of `[pages, key heads, page tokens, groups]`. Each scale then multiplies an
    equal share of its row, and the product may be rounded to the query's type.

    A token that lies after the run that owns it is padding, and gives zeros.
    What pages hold beyond the end of a run has no effect. No index is checked.

    ```mlir
    %o = partita.paged_attention %q, %keys, %values runs %runs table %table
        owners %owners longest(n) scale 0.125 {window = 512} : ...
    ```
  }];
  let arguments = !con(pages, (ins 1DTensorOf<[I32]>:$owners,
                                   Optional<1DTensorOf<[F32]>>:$sinks), scores);
  let results = (outs 3DTensorOf<[Partita_Float]>:$result);
  let assemblyFormat = [{
    $query `,` $keys (`times` $key_scales^)?
    (`,` $values^)? (`times` $value_scales^)? `runs` $runs `table` $table
    `owners` $owners (`sinks` $sinks^)? `longest` `(` custom<Expr>($longest) `)`
    `scale` $scale attr-dict `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    /// Gives a boolean for each token: whether it lies within its run.
    Value buildIsReal(TensorBuilder &b);
  }];
}

def Partita_PagedAttentionPartsOp : Partita_PagedOp<"paged_attention_parts",
    [Partita_Unshardable<"it is made after placement">, Partita_Indexing]> {
  let summary = "Paged attention over each of several stretches of the keys";
  let description = [{
    What a `partita.paged_attention` becomes on a target with a kernel for it.
    The keys that each token sees are cut into `parts` stretches of at least
    `stretch` keys, and it attends to each by itself. The last ones may be empty.

    `outputs` is `[parts, tokens, heads, value size]`, in at least `f32`.
    `logsumexp` is `[parts, tokens, heads]`, and holds the logarithm of each
    softmax's divisor. A token that sees nothing of a stretch gives zeros and
    minus infinity there. Tokens of padding give any values.
  }];
  let arguments = !con(pages, (ins Partita_ExprAttr:$parts,
      ConfinedAttr<I64Attr, [IntPositive]>:$stretch), scores);
  let results = (outs 4DTensorOf<[F32, F64]>:$outputs,
                      3DTensorOf<[F32, F64]>:$logsumexp);
  let assemblyFormat = [{
    $query `,` $keys (`times` $key_scales^)?
    (`,` $values^)? (`times` $value_scales^)? `runs` $runs `table` $table
    `parts` `(` custom<Expr>($parts) `)` `stretch` $stretch
    `longest` `(` custom<Expr>($longest) `)`
    `scale` $scale attr-dict `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    /// Stretches start at multiples of this, as the steps of kernels do.
    static constexpr int64_t kAlignment = 64;
  }];
}

#endif // PARTITA_DIALECT_PARTITA_IR_PAGEDOPS_TD
