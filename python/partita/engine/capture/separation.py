"""Proves that tokens meet only in the sequence operators and the experts.

A row packs the tokens of several requests, so any other operator that reads across tokens, or that
reads their number, would give wrong results. Each tensor must therefore have at most one dimension
that grows with the row, whose index tells which one token an element belongs to.
"""

import math
import operator
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor, fx
from torch.utils import _pytree as pytree

from partita.engine.capture.row import COPIES, RESHAPES, Refusal, Row, arguments_of, shape
from partita.importer.nodes import is_draw, is_scalar
from partita.importer.sizes import shape_of

aten = torch.ops.aten


def _named(names: str, namespace: str = "aten") -> set[str]:
    return {f"{namespace}::{name}" for name in names.split()}


# They keep each element's token, given that no dimension changes its size but a fixed one.
_TOKEN_BY_TOKEN = (
    _named("alias clone copy _to_copy lift_fresh_copy permute native_layer_norm")
    | _named("view_as_real view_as_complex complex polar _conj gelu")
    | _named("convert_element_type copy_strided device_put fma", "prims")
    | _named("checked quantized_linear", "partita")
)
# The same, unless `dim` or `dims` names that of the tokens.
_ALONG_DIMENSIONS = _named(
    "sum prod mean amax amin max min any argmax argmin var var_mean std std_mean _softmax cumsum "
    "cumprod sort topk flip cat select split_with_sizes select_scatter slice slice_scatter"
) | _named("sum rev", "prims")
_PRODUCTS = _named("mm bmm addmm baddbmm")
# Their results are the same for every token.
_FILLING = _named("full full_like empty empty_like empty_strided empty_permuted")
_SPREADING = _named("expand repeat") | _named("broadcast_in_dim", "prims")


class _Tokens(NamedTuple):
    """Index i along `dim` belongs to the token `i // run % count`."""

    dim: int
    count: sympy.Symbol
    multiple: int
    """The dimension's size, over `count`."""
    run: int


def check_separation(row: Row) -> None:
    if isinstance(row.tokens, int):
        raise Refusal("its graph holds for only one number of tokens")
    _Proof(row).run()


class _Proof:
    def __init__(self, row: Row) -> None:
        self._row = row
        self._known: dict[fx.Node, _Tokens | None] = {}

    def run(self) -> None:
        for node in self._row.graph.nodes:
            if node.op == "output" or is_scalar(node):
                continue
            if is_draw(node):
                raise Refusal.at(node, "it draws random numbers")
            operands = {x: found for x in node.all_input_nodes if (found := self._known.get(x))}
            if self._row.is_routing(node):
                self._known[node] = self._routed(node, operands)
                continue
            result = self._layout(node)
            if node.op == "call_function" and (operands or result or _takes_length(node)):
                result = result and self._follow(node, operands, result)
                if result is None:
                    name = getattr(node.target, "_opname", node.target)
                    reason = f"`{name}` reads across tokens, or depends on how many there are"
                    raise Refusal.at(node, reason)
            self._known[node] = result

    def _layout(self, node: fx.Node) -> _Tokens | None:
        """By the shape of the first result, supposing that the tokens are outermost."""
        fakes = [x for x in pytree.tree_leaves(node.meta.get("val")) if isinstance(x, Tensor)]
        sizes = enumerate(shape_of(fakes[0]) if fakes else ())
        growing = [(dim, size) for dim, size in sizes if not isinstance(size, int)]
        if not growing:
            return None
        if len(growing) > 1:
            raise Refusal.at(node, "it relates pairs of tokens, other than by plain attention")
        ((dim, size),) = growing
        multiple, count = size.as_coeff_Mul()
        if not count.is_Symbol:
            raise Refusal.at(node, "it shifts, pads or cuts the row of tokens")
        return _Tokens(dim, count, int(multiple), int(multiple))

    def _routed(self, node: fx.Node, operands: dict[fx.Node, _Tokens]) -> _Tokens | None:
        """The experts take and give one row for each token."""
        for operand, tokens in operands.items():
            if math.prod(shape(operand)[: tokens.dim]) != 1 or tokens.run != tokens.multiple:
                raise Refusal.at(node, "its experts take the tokens in an unknown order")
        return None if all(map(self._row.is_routing, node.users)) else self._layout(node)

    def _follow(
        self, node: fx.Node, operands: dict[fx.Node, _Tokens], result: _Tokens
    ) -> _Tokens | None:
        """Where the result's tokens lie, or None if they may have met."""
        target: Any = node.target
        if target is operator.getitem:
            return result._replace(run=operands[node.all_input_nodes[0]].run)
        name, arguments = target._schema.name, arguments_of(node)
        if name in _FILLING:
            return None if isinstance(arguments.get("fill_value"), fx.Node) else result
        if name.startswith("partita::sequence_"):
            plain = _Tokens(0, self._row.tokens, 1, 1)
            is_plain = {result, *operands.values()} == {plain} and not _takes_length(node)
            return result if is_plain else None
        if name in _SPREADING and not operands:
            return result
        if not operands:
            return None
        first = next(iter(operands.values()))
        if target in RESHAPES:
            return _reshaped(node, first, result)
        if name == "aten::repeat":
            return result._replace(run=first.run)
        if self._takes_rows(node, arguments):
            return result
        is_alike = {x[1:] for x in operands.values()} == {(*result[1:3], first.run)}
        is_apart = is_alike and self._keeps_apart(node, name, arguments)
        return result._replace(run=first.run) if is_apart else None

    def _takes_rows(self, node: fx.Node, arguments: dict[str, Any]) -> bool:
        if node.target is not aten.index.Tensor:
            return False
        source, indices = self._known[arguments["self"]], list(arguments["indices"])
        if source is None or source[1:] != (self._row.tokens, 1, 1):
            return False
        *skipped, last = indices
        while last.target in COPIES:
            last = last.args[0]
        return skipped == [None] * source.dim and last is self._row.rows

    def _keeps_apart(self, node: fx.Node, name: str, arguments: dict[str, Any]) -> bool:
        """For an operator whose operands and result have as many elements along the tokens."""
        target: Any = node.target
        first = node.all_input_nodes[0]
        tokens = self._known.get(first)
        dims = arguments.get("dim", arguments.get("dims"))
        dims = [dims] if isinstance(dims, int) else list(dims or ())
        is_along = tokens is not None and tokens.dim in {dim % len(shape(first)) for dim in dims}
        if name in _SPREADING or (name in ("aten::slice", "aten::slice_scatter") and is_along):
            return name != "aten::slice_scatter" or shape(arguments["src"]) == shape(first)
        if _takes_length(node):
            return False
        if name == "aten::embedding":
            return tokens is None
        if name.startswith("aten::scatter"):
            return {self._known[x] for x in node.all_input_nodes} == {tokens} and not is_along
        if name in _ALONG_DIMENSIONS:
            return tokens is not None and not is_along
        if name == "aten::constant_pad_nd" and tokens:
            return not any(arguments["pad"][2 * (len(shape(first)) - 1 - tokens.dim) :][:2])
        if name == "aten::gather":
            index = self._known[arguments["index"]]
            if tokens is None and index is not None:  # Each token looks something up.
                return bool(index.dim == dims[0] % len(shape(first)))
            return tokens == index and not is_along
        if name == "aten::index_select":
            return tokens is None or not (is_along or self._known[arguments["index"]])
        if name in ("aten::index", "aten::index_put"):
            return self._indexes_apart(name, arguments)
        if name in _PRODUCTS:
            return isinstance(shape(arguments.get("mat2") or arguments["batch2"])[-2], int)
        is_bitcast = target is aten.view.dtype
        return name in _TOKEN_BY_TOKEN or is_bitcast or torch.Tag.pointwise in target.tags

    def _indexes_apart(self, name: str, arguments: dict[str, Any]) -> bool:
        tokens, indices = self._known[arguments["self"]], list(arguments["indices"])
        if tokens is None:
            return name == "aten::index"
        if name == "aten::index_put" and indices[-1].meta["val"].dtype == torch.bool:
            return bool(math.prod(shape(arguments["values"])) == 1)
        is_followed = tokens.dim >= len(indices) or indices[tokens.dim] is None
        return is_followed and not any(self._known[index] for index in indices if index)


def _takes_length(node: fx.Node) -> bool:
    return any(map(is_scalar, node.all_input_nodes))


def _reshaped(node: fx.Node, old: _Tokens, new: _Tokens) -> _Tokens | None:
    stride = old.run * math.prod(shape(node.all_input_nodes[0])[old.dim + 1 :])
    run, remainder = divmod(stride, math.prod(shape(node)[new.dim + 1 :]) or 1)
    return None if remainder or (run and new.multiple % run) else new._replace(run=run or 1)
