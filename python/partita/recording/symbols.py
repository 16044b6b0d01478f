"""The sizes that vary between calls, and fake tensors that have them."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import _config as shapes_config
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy import functions
from torch.utils._sympy.numbers import int_oo

from partita.capture import dynamo
from partita.capture.strides import extent
from partita.importer.sizes import evaluator
from partita.recording.encoding import Tree, decode, encode, refuse
from partita.recording.refusals import Declined, NeedsValues

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_FUNCTIONS: dict[str, Any] = {
    f"{kind.__module__.partition('.')[0]}.{kind.__name__}": kind
    for kind in (
        *(sympy.Add, sympy.Mul, sympy.Pow, sympy.Abs, sympy.Mod, sympy.Min, sympy.Max),
        *(sympy.Eq, sympy.Ne, sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge),
        *(sympy.And, sympy.Or, sympy.Not),
        *(x for x in vars(functions).values() if isinstance(x, sympy.FunctionClass)),
    )
}
_FUNCTION_NAMES = {kind: name for name, kind in _FUNCTIONS.items()}


class Symbol(NamedTuple):
    least: int | None
    """2 for a size, as in PyTorch; 1 for a size that serves 1 as well; 0 or None for an int."""
    value: int


class TensorType(NamedTuple):
    shape: Tree
    strides: Tree
    dtype: Tree
    device: Tree
    offset: Tree = 0
    """In the storage. It is kept only to tell apart the views within a block."""


def _oblivious(is_on: bool) -> Any:
    """If on, PyTorch takes the long way wherever it has one for a size that it cannot tell."""
    return shapes_config.patch(backed_size_oblivious=is_on)  # type: ignore[attr-defined]


class _Environment(ShapeEnv):
    """Operators ask if a size is 1 to take a shortcut, and the long way is right for 1 too.

    `squeeze` is the exception. Broadcasting is none: the long way assumes that sizes are equal.
    """

    may_be_one: Collection[Any] = ()

    def evaluate_expr(self, orig_expr: Any, *args: Any, **kwargs: Any) -> Any:
        if self.may_be_one and isinstance(orig_expr, sympy.Eq | sympy.Ne):
            # Of strides, the question is asked as whether `size * n` equals `n`.
            for a, b in (orig_expr.args, reversed(orig_expr.args)):
                if b != 0 and all(x in self.may_be_one for x in sympy.Mul.make_args(a / b)):
                    return sympy.sympify(isinstance(orig_expr, sympy.Ne))
        return super().evaluate_expr(orig_expr, *args, **kwargs)

    @contextlib.contextmanager
    def guarding_on_one(self) -> Iterator[None]:
        usual, self.may_be_one = self.may_be_one, ()
        try:
            with _oblivious(False):
                yield
        finally:
            self.may_be_one = usual


class Symbols:
    """A fake mode, whose symbols trees refer to by number. The `fixed` ones are just numbers."""

    def __init__(self, symbols: Sequence[Symbol], fixed: Collection[int] = ()) -> None:
        self.declared, self.values = symbols, [symbol.value for symbol in symbols]
        self.env = _Environment(
            duck_shape=False, allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False
        )
        self.mode = FakeTensorMode(shape_env=self.env)
        self.ones = {at for at, x in enumerate(symbols) if x == (1, 1) and at not in fixed}
        """These are traced as if they were 2, so that PyTorch takes no shortcut for 1."""
        self.terms = [
            sympy.Integer(x.value) if at in fixed else self._create(at, x)
            for at, x in enumerate(symbols)
        ]
        self._numbers = {term: at for at, term in enumerate(self.terms) if term.is_Symbol}
        self.env.may_be_one = {x for x, at in self._numbers.items() if symbols[at].least == 1}
        self._trees: dict[Any, Tree] = {}
        self.expression = functools.cache(self._expression)
        self.leaves: dict[str, Callable[[Tree], Any]] = {"size": functools.cache(self._scalar)}

    def _create(self, number: int, symbol: Symbol) -> Any:
        source, value = ConstantSource(f"size{number}"), symbol.value + (number in self.ones)
        if symbol.least == 2:
            return self.env.create_symbol(value, source, DimDynamic.DYNAMIC)
        term = self.env.create_symbol(
            value,
            source,
            DimDynamic.DYNAMIC,
            positive=True if symbol.least else None,
            do_not_specialize_zero_one=True,
        )
        if symbol.least is not None:
            self.env.constrain_symbol_range(term, symbol.least, int_oo)
        return term

    def tracing(self) -> Any:
        return _oblivious(bool(self.env.may_be_one))

    # Expressions.

    def tree(self, expression: Any) -> Tree:
        if expression.is_Integer:
            return int(expression)
        if (tree := self._trees.get(expression)) is None:
            tree = self._trees[expression] = self._tree(expression)
        return tree

    def _tree(self, expression: Any) -> Tree:
        if expression in self._numbers:
            return "symbol", self._numbers[expression]
        if expression.is_Float:
            return "real", float(expression).hex()
        if expression.is_Rational:
            return "ratio", expression.p, expression.q
        if type(expression) not in _FUNCTION_NAMES:
            raise Declined(f"a size is {expression}")
        return _FUNCTION_NAMES[type(expression)], *map(self.tree, expression.args)

    def _expression(self, tree: Tree) -> Any:
        if isinstance(tree, int):
            return sympy.Integer(tree)
        name, *operands = tree
        if name == "symbol":
            return self.terms[operands[0]]
        if name == "real":
            return sympy.Float(float.fromhex(operands[0]))
        if name == "ratio":
            return sympy.Rational(*map(int, operands))
        return _FUNCTIONS[name](*map(self.expression, operands))

    def encode_scalar(self, value: Any) -> Tree:
        if not isinstance(value, SYMBOLIC):
            return refuse(value)
        return self.encode_expression(value.node.expr, value.node.pytype.__name__)

    def encode_expression(self, expression: Any, kind: str) -> Tree:
        if not expression.free_symbols:
            return encode(_KINDS[kind](expression), refuse)
        return "size", (kind, self.tree(expression))

    def _scalar(self, tagged: Tree) -> Any:
        return self.scalar(self.expression(tagged[1]), _KINDS[tagged[0]])

    def scalar(self, expression: Any, kind: type = int) -> Any:
        if not expression.free_symbols:
            return kind(expression)
        hint = kind(expression.xreplace(self.env.backed_var_to_val))
        return _WRAPPERS[kind](SymNode(expression, self.env, kind, hint))

    def evaluate(self, expression: Any) -> Any:
        """For the call's real sizes."""
        return self.function(expression)(*self.values)

    def satisfy(self, conditions: Iterable[Tree]) -> bool:
        return all(self.evaluate(self.expression(condition)) for condition in conditions)

    def function(self, expressions: Any) -> Callable[..., Any]:
        """Takes a value for each symbol."""
        terms = [x if x.is_Symbol else sympy.Symbol(f"_{at}") for at, x in enumerate(self.terms)]
        return evaluator(terms, expressions)

    def numbers_in(self, expressions: Iterable[Any]) -> set[int]:
        return {self._numbers[term] for x in expressions for term in x.free_symbols}

    # What tracing has assumed.

    def assumptions(self) -> list[Any]:
        """Raises NeedsValues if one that was made for 2 does not hold for 1."""
        assumed = list(dict.fromkeys(guard.expr for guard in self.env.guards))
        if self.ones and not all(map(self.evaluate, assumed)):
            raise NeedsValues(self.ones)
        return assumed

    def assume(self, condition: Any) -> None:
        if condition.free_symbols:
            self.env.evaluate_expr(condition)

    # Tensors.

    def type_of(self, fake: Tensor) -> TensorType:
        check_is_plain(fake)
        parts = (tuple(fake.shape), fake.stride(), fake.dtype, fake.device)
        return TensorType(*[encode(part, self.encode_scalar) for part in parts])

    def fake(self, kind: TensorType) -> Tensor:
        shape, strides, dtype, device, offset = (decode(part, self.leaves) for part in kind)
        with self.mode, dynamo.fakes_on(None):
            if kind.offset == 0:
                return torch.empty_strided(shape, strides, dtype=dtype, device=device)
            with self.env.suppress_guards():
                memory = torch.empty(offset + extent(shape, strides), dtype=dtype, device=device)
                return memory.as_strided(shape, strides, offset)


_KINDS = {kind.__name__: kind for kind in (int, float, bool)}
_WRAPPERS: dict[type, Any] = dict(zip(_KINDS.values(), SYMBOLIC))


def check_is_plain(tensor: Tensor) -> None:
    is_strided = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    if not is_strided or tensor.is_conj() or tensor.is_neg():
        raise Declined("a tensor is sparse, nested, quantised, conjugated or negated")
