"""PyTorch's optimisers as nodes of a graph.

Every number that a schedule may change is an input of the program, so only flags are compiled in.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer

from partita.errors import Error
from partita.importer.builder import Builder
from partita.importer.value import Value
from partita.training.nodes import own_rule

Group = dict[str, Any]
State = dict[str, Any]


def _unpack(b: Builder, numbers: Value, like: Value) -> list[Value]:
    (count,) = numbers.shape
    return [b.reshape(b.slice(numbers, 0, at, 1), ()).to(like.dtype) for at in range(int(count))]


@own_rule
def _adam(
    b: Builder,
    weight: Value,
    gradient: Value,
    state: Sequence[Value],
    numbers: Value,
    penalised: bool,
) -> list[Value]:
    w = weight.widened()
    sign, l2, decay, rate1, beta2, rate2, step_size, correction, eps = _unpack(b, numbers, w)
    # A gradient that is read as it is needs no kernel of its own.
    g = gradient.widened() + w * l2 * sign if penalised else gradient.widened()
    mean = (state[0].widened() + (g * sign - state[0].widened()) * rate1).to(weight.dtype)
    squares = [(state[1].widened() * beta2 + g * g * rate2).to(weight.dtype)]
    if len(state) == 3:
        squares.append(b.binary("max", state[2], squares[0]))
    spread = b.unary("sqrt", squares[-1].widened()) * correction + eps
    return [w * decay - mean.widened() / spread * step_size, mean, *squares]


@own_rule
def _sgd(
    b: Builder,
    weight: Value,
    gradient: Value,
    state: Sequence[Value],
    numbers: Value,
    nesterov: bool,
) -> list[Value]:
    w = weight.widened()
    sign, l2, momentum, share, rate = _unpack(b, numbers, w)
    g = gradient.widened() * sign + w * l2
    if not state:
        return [w - g * rate]
    velocity = (state[0].widened() * momentum + g * share).to(weight.dtype)
    direction = g + velocity.widened() * momentum if nesterov else velocity.widened()
    return [w - direction * rate, velocity]


def _adam_numbers(group: Group, steps: int) -> list[float]:
    rate, decay = float(group["lr"]), float(group["weight_decay"])
    beta1, beta2 = map(float, group["betas"])
    is_decoupled = group["decoupled_weight_decay"]
    return [
        -1 if group["maximize"] else 1,
        0 if is_decoupled else decay,
        1 - rate * decay if is_decoupled else 1,
        1 - beta1,
        beta2,
        1 - beta2,
        rate / (1 - beta1 ** (steps + 1)),
        1 / math.sqrt(1 - beta2 ** (steps + 1)),
        group["eps"],
    ]


def _sgd_numbers(group: Group, steps: int) -> list[float]:
    share = 1 - group["dampening"] if steps else 1
    sign = -1 if group["maximize"] else 1
    return [sign, float(group["weight_decay"]), group["momentum"], share, float(group["lr"])]


class Method(NamedTuple):
    """How an optimiser updates a parameter."""

    rule: Callable[..., list[Value]]
    """Gives the new weight, and then its new state."""
    state_keys: Callable[[Group], tuple[str, ...]]
    numbers: Callable[[Group, int], list[float]]
    """The rule's numbers for a parameter that has taken this many steps."""
    flag: Callable[[Group], bool]
    """The rule's last argument."""
    counts_steps: bool

    def prepare(self, parameter: Tensor, group: Group, state: State) -> State:
        """The parameter's state, with the tensors that PyTorch would create for its first step."""
        state = dict(state)
        if self.counts_steps and "step" not in state:
            state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")
        for key in self.state_keys(group):
            if state.get(key) is None:
                state[key] = torch.zeros_like(parameter, requires_grad=False)
            elif (state[key].shape, state[key].dtype) != (parameter.shape, parameter.dtype):
                raise Error(
                    f"the optimiser's {key} is a {state[key].dtype} of {list(state[key].shape)}, "
                    f"but its parameter is a {parameter.dtype} of {list(parameter.shape)}"
                )
        return state


class StepCounts:
    """Keeps on the host the counts that a fused optimiser has on a GPU, where reading one waits."""

    def __init__(self, method: Method) -> None:
        self._method = method
        self._known: dict[int, tuple[Tensor, int, int]] = {}
        """By id, each counter with its version and its value."""

    def taken(self, state: State) -> int:
        """Where no count is kept, only the first step differs from the others."""
        if not self._method.counts_steps:
            return int(state.get("momentum_buffer") is not None)
        counter = state.get("step", 0)
        known = self._known.get(id(counter))
        return known[2] if known and known[1] == counter._version else int(counter)

    def advance(self, states: Sequence[tuple[Tensor, Group, State]]) -> None:
        if not self._method.counts_steps:
            return
        counts = [self.taken(state) + 1 for _, _, state in states]
        for parameter, group, state in states:
            device = parameter.device if group["fused"] or group["capturable"] else "cpu"
            state["step"] = state["step"].to(device)
        counters = [state["step"] for _, _, state in states]
        for device in {counter.device for counter in counters}:
            torch._foreach_add_([counter for counter in counters if counter.device == device], 1)
        self._known = {id(x): (x, x._version, n) for x, n in zip(counters, counts) if x.is_cuda}


_ADAM = Method(
    _adam,
    lambda group: ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 3 if group["amsgrad"] else 2],
    _adam_numbers,
    lambda group: bool(group["weight_decay"]) and not group["decoupled_weight_decay"],
    counts_steps=True,
)
_SGD = Method(
    _sgd,
    lambda group: ("momentum_buffer",) if group["momentum"] else (),
    _sgd_numbers,
    lambda group: bool(group["nesterov"]),
    counts_steps=False,
)


def method_of(optimizer: Optimizer) -> Method:
    """A subclass may step in another way, and is refused."""
    method = {AdamW: _ADAM, Adam: _ADAM, SGD: _SGD}.get(type(optimizer))
    if method is None:
        raise Error(
            f"a step can be compiled for AdamW, Adam and SGD, not for {type(optimizer).__name__}; "
            "use partita.compile and call the optimiser yourself"
        )
    return method


@own_rule
def add_squares(b: Builder, gradient: Value, total: Value | None) -> Value:
    wide = gradient.to(b.dtype)
    own = b.reduce("sum", wide * wide, range(wide.rank))
    return own if total is None else total + own


@own_rule
def clipping_factor(b: Builder, squares: Value, limit: float) -> Value:
    """As in `torch.nn.utils.clip_grad_norm_`."""
    return b.binary("min", limit / (b.unary("sqrt", squares) + 1e-6), 1)


@own_rule
def scale(b: Builder, gradient: Value, factor: Value) -> Value:
    return gradient.widened() * factor.to(gradient.widened().dtype)
