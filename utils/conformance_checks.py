"""The kinds of check that `./dev conformance` makes of an entry of the operator database."""

import copy
import enum
import functools
import math
import random
import re
import textwrap
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

import partita
from partita.errors import CannotCompile

SAMPLES = 3
# For each element, relative to its own size plus the root mean square of its tensor.
TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
# These return values and indices, and do not say which of several equal elements they pick.
_MAY_PICK_ANY_EQUAL = {"kthvalue", "mode", "topk"}
# In bfloat16 PyTorch's kernel rounds the places that it samples, so float32 gives the answer.
_ROUNDS_COORDINATES = {"grid_sampler_2d"}
# Eager's results for these extreme values follow from its method, not from the operator's meaning.
_UNDEFINED = {
    # Whether NaN loses a comparison.
    r"cdist|mode|nn.functional.(multi_margin_loss|pdist)": {"NaN"},
    # Which results an infinity or a NaN reaches.
    r"fft\..*|stft": {"infinities", "NaN"},
    # In what order a plain formula rounds or overflows.
    r"masked.(std|var)": {"constant"},
    r"prod|special.zeta|(native_|nn.functional.)(group|layer)_norm": {"large"},
    # Coordinates beyond the integers, and poles.
    r"grid_sampler_2d|nn.functional.grid_sample": {"large", "infinities", "NaN"},
    r"(special.)?polygamma.*": {"large", "infinities"},
}
# These multiply their filter by padding, which eager does not, so theirs is kept finite.
_PADS_WITH_ZEROS = re.compile(r"nn.functional.conv_transpose.d")


class Verdict(enum.Enum):
    RIGHT = "right"
    REFUSED = "refused"
    WRONG = "wrong"


@dataclass
class Result:
    verdict: Verdict
    reason: str = ""


@functools.cache
def entries(dtype: torch.dtype) -> dict[str, Any]:
    """The database's entries that run on the CPU in this dtype, by name."""
    from torch.testing._internal.common_methods_invocations import op_db  # Takes seconds.

    return {op.full_name: op for op in op_db if dtype in op.supported_dtypes("cpu")}


def _function(op: Any) -> Any:
    """The database wraps random ops to reseed them, which Dynamo cannot trace."""
    if "wrapper_set_seed" not in getattr(getattr(op.op, "__code__", None), "co_names", ()):
        return op.op
    names = op.op.__globals__ | {"wrapper_set_seed": lambda f, *args, **kwargs: f(*args, **kwargs)}
    return type(op.op)(op.op.__code__, names, None, op.op.__defaults__, op.op.__closure__)


Call = tuple[tuple[Any, ...], dict[str, Any]]
Change = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Settings:
    target: str = "host"
    dtype: torch.dtype = torch.float32
    dynamic: bool = False
    samples: int = SAMPLES

    @property
    def device(self) -> str:
        return "cuda" if self.target == "cuda" else "cpu"


class _Calls(torch.nn.Module):
    """Applies a function to each of its calls. Their tensors are inputs; the rest is constant."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, calls: list[Call]) -> list[Any]:
        return [self.function(*args, **kwargs) for args, kwargs in calls]


def _call_of(sample: Any) -> Call:
    return (sample.input, *sample.args), sample.kwargs


def _tensors(tree: Any) -> list[Tensor]:
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, Tensor)]


def _changed(calls: list[Call], change: Change) -> list[Call]:
    """A tensor that is passed twice stays one tensor."""
    torch.manual_seed(0)
    changed = {id(x): change(x) if x.layout == torch.strided else x for x in _tensors(calls)}
    result: list[Call] = pytree.tree_map_only(Tensor, lambda x: changed[id(x)], calls)
    return result


def _with_gaps(x: Tensor) -> Tensor:
    return x.new_zeros((*x.shape, 2))[..., 1].copy_(x)


def _in_another_layout(x: Tensor) -> Tensor:
    order = torch.randperm(x.dim()).tolist()
    stored = _with_gaps(x.permute(order)) if torch.rand(()) < 0.5 else x.permute(order).contiguous()
    return stored.permute([order.index(dim) for dim in range(x.dim())])


def _sprinkled(*values: float) -> Change:
    def sprinkle(x: Tensor) -> Tensor:
        choices = torch.tensor(values, dtype=x.dtype)[torch.randint(len(values), x.shape)]
        return choices.where(torch.rand(x.shape) < 0.25, x)

    return sprinkle


_EXTREMES: dict[str, Change] = {
    "large": lambda x: x * 1e20,
    "tiny": lambda x: x * 1e-25,
    "times 20": lambda x: x * 20,
    "far from 0": lambda x: x + 1e4,
    "constant": lambda x: torch.full_like(x, 30000.3),
    "zeros": _sprinkled(0.0, -0.0),
    "infinities": _sprinkled(math.inf, -math.inf),
    "NaN": _sprinkled(math.nan),
}


def _on_floats(change: Change) -> Change:
    """Keeps the strides, so that no new program is needed."""

    def apply(x: Tensor) -> Tensor:
        if not x.is_floating_point() or torch._debug_has_internal_overlap(x) == 1:
            return x
        return copy.deepcopy(x).copy_(change(x))

    return apply


def _assert_matches(actual: Any, expected: Any, exact: Any = None) -> None:
    """An element may instead be as near to the `exact` result as eager's farthest one is."""
    if not isinstance(expected, Tensor):
        assert actual == expected or repr(actual) == repr(expected), (
            f"got {actual}, expected {expected}"
        )
        return
    tolerance, scale = TOLERANCES.get(expected.dtype.to_real(), 0), 0.0
    if tolerance and expected.numel():
        scale = float(expected.abs().double().nan_to_num(0, 0, 0).square().mean().sqrt())
    actual, margin = actual.cpu(), tolerance * (scale + 0.01)
    if exact is not None and actual.shape == expected.shape and expected.numel():
        margin = tolerance * scale + (torch.finfo(expected.dtype).tiny if tolerance else 0)
        exact = exact.to(expected.dtype)
        error = float((expected - exact).abs().nan_to_num(0, 0, 0).max()) if tolerance else 0
        is_near = torch.isclose(actual, exact, tolerance, margin + 4 * error, equal_nan=True)
        actual = expected.where(is_near, actual)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=margin, equal_nan=True)


def _assert_all_match(*results: Sequence[Any]) -> None:
    for alike in zip(*results, strict=True):
        _assert_matches(*alike)


def _in_float64(calls: list[Call]) -> list[Call]:
    return _changed(calls, lambda x: x.double() if x.is_floating_point() else x)


def _are_alike_floats(actual: Any, expected: Any) -> bool:
    is_float = isinstance(expected, Tensor) and expected.is_floating_point()
    return is_float and (actual.shape, actual.dtype) == (expected.shape, expected.dtype)


def _ignoring_overflow(actual: Any, expected: Any) -> Any:
    """Whether a sum that overflows is infinite or NaN depends on its order."""
    if not _are_alike_floats(actual, expected):
        return actual
    return actual.where(actual.isfinite() | expected.isfinite(), expected)


def _ignoring_lost_infinities(actual: Any, expected: Any) -> Any:
    """Eager's running means turn an infinity into NaN."""
    if not _are_alike_floats(actual, expected):
        return actual
    return expected.where(actual.isinf() & expected.isnan(), actual)


class _Trial:
    """Each public method is a kind of check. It raises if Partita differs from eager PyTorch,
    and returns whether the entry has samples of that kind."""

    def __init__(self, op: Any, settings: Settings) -> None:
        self._op, self._settings = op, settings
        self._eager = _Calls(_function(op))
        self._compiled = self._compile()

    def _compile(self) -> Any:
        return partita.compile(
            _Calls(self._eager.function), target=self._settings.target, strict=True
        )

    def _samples(self, requires_grad: bool = False) -> list[Call]:
        torch.manual_seed(0)
        samples = list(self._op.sample_inputs("cpu", self._settings.dtype, requires_grad))
        if self._settings.device == "cuda":  # Its kernels of attention draw masks of their own.
            samples = [sample for sample in samples if not sample.kwargs.get("dropout_p")]
        count = min(self._settings.samples, len(samples))
        return list(map(_call_of, random.Random(self._op.full_name).sample(samples, count)))

    def _inputs(self, calls: list[Call], device: str, layout: Change | None = None) -> list[Call]:
        # A deep copy keeps strides and aliases, but fails on some sparse layouts.
        sparse = {id(x): x.clone() for x in _tensors(calls) if x.layout != torch.strided}
        calls = _changed(
            copy.deepcopy(_changed(calls, Tensor.detach), sparse), lambda x: x.to(device)
        )
        calls = pytree.tree_map(lambda x: device if isinstance(x, str) and x == "cpu" else x, calls)
        calls = _changed(calls, layout) if layout else calls
        for x in _tensors(calls) if self._settings.dynamic else ():
            torch._dynamo.maybe_mark_dynamic(x, list(range(x.dim())))
        torch.manual_seed(0)
        return calls

    def _results(self, module: Any, calls: list[Call], layout: Change | None = None) -> list[Any]:
        # Each device has its own random numbers.
        is_random = self._eager.function is not self._op.op
        device = self._settings.device if module is not self._eager or is_random else "cpu"
        with torch.no_grad():
            results = pytree.tree_leaves(module(self._inputs(calls, device, layout)))
        return [x.cpu() if isinstance(x, Tensor) else x for x in results]

    def _is_determined(self, calls: list[Call], position: int) -> bool:
        """Whether PyTorch promises the values of the entry's result at this position."""
        if self._op.full_name in _MAY_PICK_ANY_EQUAL and position % 2:
            inputs = [args[0].nan_to_num() for args, _ in calls]
            return all(input.unique().numel() == input.numel() for input in inputs)
        return "empty" not in self._op.full_name

    def _compare(self, calls: list[Call], *results: list[Any]) -> None:
        for position, (actual, expected, *exact) in enumerate(zip(*results, strict=True)):
            if self._is_determined(calls, position):
                _assert_matches(actual, expected, *exact)
            else:
                assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)

    def _expected(self, calls: list[Call], layout: Change | None = None) -> list[Any]:
        if self._settings.dtype == torch.bfloat16 and self._op.full_name in _ROUNDS_COORDINATES:
            return [x.bfloat16() for x in self._results(self._eager, _changed(calls, Tensor.float))]
        return self._results(self._eager, calls, layout)

    def values(self) -> bool:
        calls = self._samples()
        self._compare(calls, self._results(self._compiled, calls), self._expected(calls))
        return True

    def layouts(self) -> bool:
        calls = self._samples()
        try:
            expected = self._expected(calls, _in_another_layout)
        except (RuntimeError, AssertionError):  # As a view does.
            return False
        if not _tensors(calls):
            return False
        self._compare(calls, self._results(self._compile(), calls, _in_another_layout), expected)
        return True

    def extremes(self) -> bool:
        ordinary, faults = self._samples(), []
        if not any(x.is_floating_point() for x in _tensors(ordinary)):
            return False
        self._results(self._compiled, ordinary)
        skipped = [x for key, x in _UNDEFINED.items() if re.fullmatch(key, self._op.full_name)]
        for name, change in _EXTREMES.items():
            if any(name in names for names in skipped):
                continue
            calls = _changed(ordinary, _on_floats(change))
            if name in ("infinities", "NaN") and _PADS_WITH_ZEROS.fullmatch(self._op.full_name):
                calls = [((new[0][0], *old[0][1:]), old[1]) for new, old in zip(calls, ordinary)]
            try:
                self._compare_extreme(calls)
            except (AssertionError, partita.Error) as error:
                faults.append(f"{name}: {error}")
        assert not faults, "; ".join(faults)
        return True

    def _compare_extreme(self, calls: list[Call]) -> None:
        try:
            expected = self._expected(calls)
        except RuntimeError as error:
            self._assert_raises(self._compiled, calls, error)
            return
        try:
            exact = self._results(self._eager, _in_float64(calls))
        except RuntimeError:
            exact = expected
        actual = self._results(self._compiled, calls)
        if all(x.isfinite().all() for x in _tensors(calls) if x.layout == torch.strided):
            actual = list(map(_ignoring_overflow, actual, expected))
        else:
            actual = list(map(_ignoring_lost_infinities, actual, expected))
        self._compare(calls, actual, expected, exact)

    def gradients(self) -> bool:
        op = self._op
        if not op.supports_autograd or self._settings.dtype not in op.supported_backward_dtypes(
            "cpu"
        ):
            return False
        calls = self._samples(requires_grad=True)
        try:
            expected = self._gradients(self._eager, calls)
        except RuntimeError:
            return False
        actual = self._gradients(self._compile(), calls)
        try:
            _assert_all_match(actual, expected)
        except AssertionError:  # A gradient that cancels to zero leaves eager only its rounding.
            _assert_all_match(actual, expected, self._gradients(self._eager, _in_float64(calls)))
        return bool(expected)

    def _gradients(self, module: Any, calls: list[Call]) -> list[Tensor]:
        """Of a random sum of the results."""
        is_random = self._eager.function is not self._op.op
        device = self._settings.device if module is not self._eager or is_random else "cpu"
        inputs = self._inputs(calls, device)
        pairs = zip(_tensors(inputs), _tensors(calls))
        leaves = [x.requires_grad_() for x, sample in pairs if sample.requires_grad]
        results = [x for x in _tensors(module(inputs)) if x.requires_grad]
        if not results:
            return []
        weights = []
        for result in results:
            torch.manual_seed(1)
            kind = torch.complex64 if result.is_complex() else torch.float32
            weights.append(torch.randn(result.shape, dtype=kind).to(result))
        gradients = torch.autograd.grad(results, leaves, weights, materialize_grads=True)
        return [gradient.to_dense().cpu() for gradient in gradients]

    def errors(self) -> bool:
        if self._op.error_inputs_func is None:
            return False
        torch.manual_seed(0)
        faults = []
        for case in self._op.error_inputs("cpu"):
            calls = [_call_of(case.sample_input)]
            # Capture gives these a meaning: a copy into `out`, and `1 + 2` for `Tensor.__radd__`.
            is_unbound = "__" in self._op.name and not isinstance(case.sample_input.input, Tensor)
            if "out" in case.sample_input.kwargs or is_unbound:
                continue
            try:
                self._results(self._eager, calls)
            except Exception as error:
                try:
                    self._assert_raises(self._compile(), calls, error)
                except AssertionError as fault:
                    faults.append(str(fault))
        assert not faults, "; ".join(faults)
        return True

    def _assert_raises(self, module: Any, calls: list[Call], eagers: Exception) -> None:
        try:
            self._results(module, calls)
        except (partita.Error, type(eagers)):
            return
        except Exception as error:
            raise AssertionError(f"{error!r} in place of {eagers!r}") from None
        raise AssertionError(f"no error, but eager says: {textwrap.shorten(str(eagers), 120)}")


KINDS = ("values", "extremes", "layouts", "gradients", "errors")


def check(name: str, settings: Settings, kinds: Sequence[str] = ("values",)) -> dict[str, Result]:
    """Anything but eager's result or a refusal by name is wrong. Leaves out the kinds for which
    the entry has no samples."""
    torch.compiler.reset()
    trial, results = _Trial(entries(settings.dtype)[name], settings), dict[str, Result]()
    for kind in kinds:
        if (values := results.get("values")) and values.verdict is Verdict.REFUSED:
            break
        try:
            with warnings.catch_warnings(action="ignore"):
                if getattr(trial, kind)():
                    results[kind] = Result(Verdict.RIGHT)
        except Exception as error:
            if isinstance(error, CannotCompile):
                results[kind] = Result(Verdict.REFUSED, str(error))
            else:
                results[kind] = Result(Verdict.WRONG, f"{type(error).__name__}: {error}")
    return results
