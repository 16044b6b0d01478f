"""Runs a call's Python once, on stand-ins, and leaves everything as it was."""

import contextlib
import functools
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._C._dynamo.guards import TensorGuards

from partita.capture import context
from partita.capture.dynamo import marked_as_compiling
from partita.errors import is_the_models_own
from partita.recording.arguments import Arguments, is_ordinary
from partita.recording.observer import Observer
from partita.recording.outcome import Outcome, snapshot
from partita.recording.reach import Reach
from partita.recording.recorder import Recorder, call_recorded
from partita.recording.refusals import Declined, NeedsValues
from partita.recording.sizes import Sizes
from partita.recording.symbols import Symbols
from partita.recording.tape import Mode, Tape
from partita.recording.variation import Variation
from partita.recording.watch import ABSENT, Change, Watch


class Held:
    """The inputs that the model holds, which each call takes from wherever they are then."""

    def __init__(self, reach: Reach) -> None:
        self._reach: Any = reach
        self._getters: list[Callable[[], Tensor]] = []
        self._aliases: list[tuple[int, Callable[[], Tensor]]] = []
        self.owners: dict[int, nn.Module] = {}

    def adopt(self, tensor: Tensor) -> bool:
        """Returns whether it belongs to a module."""
        places = self._reach.places.get(id(tensor))
        if not places or not is_ordinary(tensor):
            raise Declined(f"the call comes upon a {type(tensor).__name__} by an unknown way")
        first, *others = (_getter(*place) for place in places)
        self._aliases += ((len(self._getters), other) for other in others)
        self._getters.append(first)
        if (owner := self._reach.owners.get(id(tensor))) is not None:
            self.owners[id(owner)] = owner
        return owner is not None

    def fetch(self) -> list[Tensor]:
        return list(map(operator.call, self._getters))

    def seal(self) -> None:
        """Call this once the weights rest where they will stay."""
        self._reach, self.owners, tensors = None, {}, self.fetch()
        sizes: Any = [list(x.shape) for x in tensors]
        strides: Any = [list(x.stride()) for x in tensors]
        self._guards = TensorGuards(
            *tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides
        )

    def fit(self, tensors: Sequence[Tensor]) -> bool:
        are_tied = all(tensors[at] is get() for at, get in self._aliases)
        return are_tied and self._guards.check(*tensors)


def _getter(container: Any, key: Any) -> Callable[[], Tensor]:
    base: Any = next((x for x in (dict, list, tuple) if isinstance(container, x)), None)
    if base is None:
        raise Declined(f"a {type(container).__name__} holds a tensor")
    return functools.partial(base.__getitem__, container, key)


@dataclass
class Recording:
    tape: Tape
    symbols: Symbols
    conditions: Sequence[Any]
    """On the symbols."""
    dependencies: dict[int, list[int]]
    skipped_requires_grad: bool
    watch: Watch
    held: Held
    outcome: Outcome


class ModelError(Exception):
    """The model's own code has raised the `__cause__`, as it would in an eager call."""


def record(
    function: Callable[..., Any],
    arguments: Arguments,
    variation: Variation,
    device: torch.device | None,
) -> Recording:
    """Raises Declined, NeedsValues, RecordAgain or ModelError."""
    symbols, watch, mode = Symbols(variation.declared), Watch(), Mode.current()
    reach, sizes = Reach(watch), Sizes(symbols)
    for setting in (torch.get_default_dtype, torch.are_deterministic_algorithms_enabled):
        watch.add_probe(setting)
    held = Held(reach)
    recorder = Recorder(sizes, device, held.adopt)
    observer = Observer(recorder, reach, bool(variation.declared))
    args, kwargs, objects = variation.stand_ins(
        arguments, symbols, sizes.leaves["size"], recorder.add_input
    )
    for root in (function, *arguments.others, *map(type, arguments.objects)):
        reach.add(root)
    before = snapshot(objects)

    try:
        with symbols.tracing(), _as_compiling(observer), recorder.active(), observer.active():
            returned = call_recorded(function, args, kwargs)
    except BaseException as error:
        with contextlib.suppress(Declined):
            watch.undo()
        _forget_memoized(reach)
        if not isinstance(error, Exception | Declined | NeedsValues):
            raise
        if recorder.failure or not isinstance(error, Exception):
            raise recorder.failure or error from None
        if not is_the_models_own(error):
            raise Declined(f"the call raises {error!r}") from error
        if variation.declared:  # The error may be over a size that is no real int.
            raise NeedsValues(range(len(variation.declared))) from error
        raise ModelError from error

    try:
        changes = watch.undo()
        if recorder.failure or sizes.needed:
            raise recorder.failure or NeedsValues(sizes.needed)
        if Mode.current() != mode or any(vars(x.tensor) for x in _stand_ins(recorder)):
            raise Declined("the call changes autograd's mode, or gives a tensor attributes")
        for change in changes:
            _check_settles(change, recorder, symbols)
        outcome = Outcome(recorder, symbols, reach, objects)
        outcome.describe(returned, objects, before, changes)
    except BaseException:
        _forget_memoized(reach)
        raise
    recorder.tape.results = list(outcome.results)
    conditions = [*sizes.conditions, *symbols.assumptions()]
    if fixed := {at for at, x in enumerate(symbols.terms) if symbols.env.replace(x).is_number}:
        raise NeedsValues(fixed)
    references = [weakref.ref(x.tensor) for x in _stand_ins(recorder)]
    recording = Recording(
        recorder.tape,
        symbols,
        conditions,
        recorder.dependencies,
        recorder.skipped_requires_grad,
        watch,
        held,
        outcome,
    )
    del returned, args, kwargs, objects, before, changes
    change = None  # type: ignore[assignment]
    recorder.values.clear()
    if any(reference() is not None for reference in references):
        _forget_memoized(reach)
    return recording


class Snapshot(NamedTuple):
    tape: Tape
    symbols: Symbols
    conditions: Sequence[Any]
    held: Sequence[Tensor]
    """The inputs of the tape that follow the arguments."""


def record_once(
    function: Callable[..., Tensor],
    arguments: Arguments,
    variation: Variation,
    device: torch.device,
) -> Snapshot:
    """For a call that no Python will repeat, and that may so reach what cannot be watched.

    Raises Declined, NeedsValues, RecordAgain, or what the function does.
    """
    symbols, watch = Symbols(variation.declared), Watch()
    reach, sizes = Reach(watch, is_complete=False), Sizes(symbols)
    held: list[Tensor] = []

    def adopt(tensor: Tensor) -> bool:
        held.append(tensor)
        return True

    recorder = Recorder(sizes, device, adopt)
    observer = Observer(recorder, reach, has_symbols=True)
    args, kwargs, _ = variation.stand_ins(
        arguments, symbols, sizes.leaves["size"], recorder.add_input
    )
    reach.add(function)
    try:
        with symbols.tracing(), _as_compiling(observer), recorder.active(), observer.active():
            result = call_recorded(function, args, kwargs)
    finally:
        with contextlib.suppress(Declined):
            watch.undo()
        _forget_memoized(reach)
    if recorder.failure or sizes.needed:
        raise recorder.failure or NeedsValues(sizes.needed)
    if any(symbols.env.replace(term) != term for term in symbols.terms):
        raise NeedsValues(range(len(symbols.terms)))
    recorder.tape.results = [recorder.value_of(result).number]
    return Snapshot(recorder.tape, symbols, [*sizes.conditions, *symbols.assumptions()], held)


def _stand_ins(recorder: Recorder) -> Iterator[Any]:
    return (value for value in recorder.values.values() if value.is_stand_in)


@contextlib.contextmanager
def _as_compiling(observer: Observer) -> Iterator[None]:
    """Libraries then take the way that they take for Dynamo, with no branch on data."""
    has_gradients = torch.is_grad_enabled()
    recording = context.recording.set(True)
    checkpoints = context.checkpoint_handler.set(observer.checkpoint)
    try:
        with marked_as_compiling():
            yield
    finally:
        context.checkpoint_handler.reset(checkpoints)
        context.recording.reset(recording)
        has_changed = torch.is_grad_enabled() != has_gradients
        torch.set_grad_enabled(has_gradients)
    if has_changed:
        raise Declined("the call turns gradients on or off for good")


def _forget_memoized(reach: Reach) -> None:
    """A cache that has been filled meanwhile may hold a stand-in."""
    for function, misses in reach.memoized:
        if function.cache_info().misses != misses and not function.__name__.endswith("_once"):
            function.cache_clear()


def _check_settles(change: Change, recorder: Recorder, symbols: Symbols) -> None:
    """A recording is of no use if what it changes will be different before every call."""
    old, new = change.old, change.new
    if isinstance(old, Tensor) and isinstance(new, Tensor):
        if recorder.type_of(new).shape == symbols.type_of(old).shape:
            return
    elif old is ABSENT or old is None or isinstance(old, bool | str | torch.device | torch.dtype):
        return
    raise Declined(f"each call changes {change.key}")
