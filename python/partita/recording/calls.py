"""Sends each call to a recording that fits it, to a new recording, or else to Dynamo."""

import contextlib
import itertools
import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch import Tensor

from partita.capture import context, dynamo
from partita.errors import warn
from partita.recording.arguments import Arguments
from partita.recording.record import ModelError, record
from partita.recording.refusals import Declined, NeedsValues
from partita.recording.replay import Overlap, Replay, Replays
from partita.recording.tape import Mode
from partita.recording.variation import Variation, expected_to_vary
from partita.recording.watch import Change

_log = logging.getLogger("partita")

# Dynamo checks only what a call reads, so it is the better one where other things keep changing.
_MOST_CHANGES = 3
_MOST_NEEDLESS = 24
_MANY_GRAPHS = 8


@dataclass
class _Sizes:
    """What has been seen of the numbers in arguments of one structure."""

    first: list[int]
    varied: set[int] = field(default_factory=set)
    fixed: set[int] = field(default_factory=set)


def _can_record() -> bool:
    """Modes and transforms that the user has turned on would see nothing of a replay."""
    return not (
        torch._C._len_torch_function_stack()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or torch.autograd.forward_ad._current_level >= 0
    )


class NotRecorded(Exception):
    """For a caller with a better way than Dynamo. Nothing has run."""


def not_recorded(*_args: Any, **_kwargs: Any) -> NoReturn:
    raise NotRecorded


class Calls:
    def __init__(
        self, function: Callable[..., Any], replays: Replays, by_dynamo: Callable[..., Any]
    ) -> None:
        self._function, self._maker, self._by_dynamo = function, replays, by_dynamo
        self._replays: dict[Hashable, list[Replay]] = {}
        self._sizes: dict[Hashable, _Sizes] = {}
        self._declined: set[Hashable] = set()
        self._changes: dict[Hashable, int] = {}
        self._needless = self._graphs = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or not _can_record():
            return self._by_dynamo(*args, **kwargs)
        try:
            arguments = Arguments(args, kwargs)
        except Declined:
            return self._by_dynamo(*args, **kwargs)
        key: Hashable = (arguments.structure, Mode.current(), torch.is_inference_mode_enabled())
        try:
            bound = self._find(key, arguments) or self._record_unless_declined(key, arguments)
        except Overlap:
            bound, key = None, None
        if bound is not None:
            return bound()
        if self._by_dynamo is not_recorded:
            self._declined.add(key)
        result = self._by_dynamo(*args, **kwargs)
        # Only now, since a call with a bad argument says nothing of the next.
        self._declined.add(key)
        return result

    def _find(self, key: Hashable, arguments: Arguments) -> Callable[[], Any] | None:
        for replay in self._replays.get(key, ()):
            if bound := replay.bind(arguments):
                return bound
        return None

    def _record_unless_declined(
        self, key: Hashable, arguments: Arguments
    ) -> Callable[[], Any] | None:
        if key in self._declined or self._needless >= _MOST_NEEDLESS:
            return None
        with dynamo.compile_lock:
            # Another thread may have recorded it meanwhile.
            if bound := self._find(key, arguments):
                return bound
            sizes = self._sizes.setdefault(arguments.structure, _Sizes(arguments.numbers))
            differs = map(int.__ne__, sizes.first, arguments.numbers)
            sizes.varied.update(itertools.compress(itertools.count(), differs))
            try:
                cause = self._review(key, arguments)
                # A library that the first compilation imports may change classes of PyTorch.
                for _ in range(2):
                    with context.capturing_model():
                        replay = self._record(arguments, sizes)
                    self._count(replay, cause)
                    if replay.difference() is None:
                        break
                self._replays[key] = [replay, *self._replays.get(key, ())]
                if (bound := replay.bind(arguments)) is None:
                    raise Declined("compiling changes what the call depends on")
            except Declined as reason:
                _log.debug("Dynamo captures a call, as %s", reason)
                _tell_dynamo(arguments, sizes)
                return None
            except ModelError as error:
                if self._by_dynamo is not_recorded:
                    return None
                raised = error.__cause__
            else:
                return bound
        assert raised is not None
        raise raised

    def _review(self, key: Hashable, arguments: Arguments) -> str:
        """Drops what will never fit again, and returns why nothing fits now."""
        cause, kept = "the structure or the sizes of its arguments", []
        for index, replay in enumerate(replays := self._replays.get(key, [])):
            if replay.floats != arguments.floats:
                raise Declined("a float among the arguments varies")
            change = replay.difference()
            is_flag = isinstance(change, Change) and isinstance(change.old, bool | int | str | None)
            if change is None or is_flag:
                kept.append(replay)
            if change is not None and index == 0:
                cause = repr(change.key) if isinstance(change, Change) else change
                self._changes[cause] = count = self._changes.get(cause, 0) + 1
                is_float = isinstance(change, Change) and isinstance(change.old, float)
                if count > _MOST_CHANGES or is_float:
                    replays[:] = []
                    raise Declined(f"{cause} keeps changing")
        self._replays[key] = kept
        return cause

    def _record(self, arguments: Arguments, sizes: _Sizes) -> Replay:
        self._maker.prepare()
        device, lacks_symbols = self._maker.device, False
        while True:
            variation = Variation(arguments, sizes.varied, sizes.fixed)
            try:
                with dynamo.fakes_on(device):
                    # Even a recording that is of no use tells if the model raises an error.
                    recording = record(self._function, arguments, variation, device)
                    if lacks_symbols:
                        raise Declined("Python needs the value of a size that varies")
                    return self._maker.make(recording, variation, arguments)
            except context.RecordAgain as again:
                again.action()
            except NeedsValues as needed:
                positions = {at for symbol in needed.symbols for at in variation.sources[symbol]}
                if not positions:
                    raise Declined("a size is not what it seems") from None
                # A size that is 1 now can still be a symbol when it is larger.
                lacks_symbols |= any(arguments.numbers[at] > 1 for at in positions & sizes.varied)
                sizes = _Sizes(sizes.first, sizes.varied, sizes.fixed | positions)

    def _count(self, replay: Replay, cause: str) -> None:
        self._graphs += replay.is_new_graph
        self._needless += not replay.is_new_graph
        if replay.is_new_graph and self._graphs == _MANY_GRAPHS + 1:
            warn(f"the same code is compiled again and again, now for a change in {cause}")


def _tell_dynamo(arguments: Arguments, sizes: _Sizes) -> None:
    """Spares it a graph for sizes that are already known to vary."""
    numbers: Sequence[int] = arguments.numbers
    position = 0

    def visit(value: Any, _: Hashable) -> Any:
        nonlocal position
        for dim in range(value.dim() if isinstance(value, Tensor) else 0):
            varies = position + dim in sizes.varied or dim in expected_to_vary(value)
            if varies and numbers[position + dim] > 1:
                dynamo.expect_size_to_vary(value, dim)
        position += 2 * value.dim() if isinstance(value, Tensor) else 1
        return value

    with contextlib.suppress(Declined):
        arguments.copy(visit)
