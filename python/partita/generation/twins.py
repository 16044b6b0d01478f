"""Prepares the calls that `generate` makes, so that two graphs serve all of them."""

import contextlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from partita.generation.threads import without_helper_threads
from partita.recording.calls import NotRecorded
from partita.recording.variation import expect_to_vary
from partita.twins import CompiledCall, Twins

if TYPE_CHECKING:
    from partita.generation.buckets import Buckets

Steps = dict[Callable[..., Any], Callable[..., Any]]
"""For each function that `generate` calls, its compiled step over buckets."""


class GeneratingTwins(Twins):
    """A twin's submodules are twins too: `generate` calls an encoder, and PEFT's hands on."""

    def __init__(
        self,
        compiled_call: CompiledCall,
        recorded_call: CompiledCall,
        steps: Steps,
        device: torch.device | None,
    ) -> None:
        """`device` is where the model takes its inputs, if Partita places it."""
        super().__init__(compiled_call)
        self._recorded_call, self._steps, self._device = recorded_call, steps, device
        self._twins: dict[nn.Module, Any] = {}
        self._called: set[Callable[..., Any]] = set()
        self._unfit: set[Callable[..., Any]] = set()
        self._buckets: Buckets | None = None
        self._while_in_buckets = contextlib.ExitStack()

    def for_attribute(self, module: nn.Module) -> Any:
        if module not in self._twins:
            twin = self.of(module)
            self._twins[module] = self._twins[twin] = twin
        return self._twins[module]

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        is_first = function not in self._called
        self._called.add(function)
        for key, value in kwargs.items():
            if type(value) is not Tensor or not value.dim():
                continue
            # `generate` sends inputs to the model's device, which changes as weights are placed.
            value = kwargs[key] = value if self._device is None else value.to(self._device)
            if (value.dim() == 2 and not value.is_floating_point()) or key == "inputs_embeds":
                kwargs[key] = value = value.detach()
                expect_to_vary(value, (0, 1) if is_first or value.shape[1] > 1 else (0,))
        if not args and (outputs := self._call_over_buckets(function, kwargs)) is not None:
            return outputs
        return super().call(function, *args, **kwargs)

    def _call_over_buckets(self, function: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
        if "transformers" not in sys.modules or function in self._unfit:
            return None
        from partita.generation.buckets import Buckets, can_grow_in_place
        from partita.generation.step import Step

        if self._buckets is None or self._buckets.cache is not kwargs.get("past_key_values"):
            if not can_grow_in_place(model := getattr(function, "__self__", function), kwargs):
                return None
            self._leave_buckets()
            step = self._steps.get(function) or self._recorded_call(Step(function, model))
            self._steps[function], self._buckets = step, Buckets(kwargs["past_key_values"], step)
            if self._device is None and kwargs["attention_mask"].is_cpu:
                self._while_in_buckets.enter_context(without_helper_threads())
        try:
            outputs = self._buckets.call(kwargs)
        except NotRecorded:
            outputs = None
            self._unfit.add(function)
        if outputs is None:
            self._leave_buckets()
        return outputs

    def _leave_buckets(self) -> None:
        self._while_in_buckets.close()
        if self._buckets is not None:
            self._buckets.catch_up()
            self._buckets = None

    def release(self) -> None:
        """Also breaks the cycles that would keep the model alive until the next collection."""
        self._leave_buckets()
        self._twins.clear()
