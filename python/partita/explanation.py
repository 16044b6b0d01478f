"""`partita.explain`."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn

from partita.backend import Backend
from partita.capture.aot import Compiled
from partita.execution.plan import UnsupportedOp
from partita.importer.nodes import results_of
from partita.importer.sizes import hint
from partita.module import CompiledModule, as_given, as_module, compile_call, own_weights
from partita.options import Options
from partita.recording.linking import Linked
from partita.report import describe_placement
from partita.stand_in import stand_ins
from partita.weights import named_weights


@dataclass(frozen=True, repr=False)
class Explanation:
    graphs: int
    breaks: Sequence[str]
    unsupported: Sequence[str]
    placement: Mapping[str, tuple[int, ...]]

    def __repr__(self) -> str:
        lines = [f"graphs: {self.graphs}"]
        for title, entries in (
            ("graph breaks", self.breaks),
            ("unsupported operators", self.unsupported),
            ("placement", describe_placement(self.placement)),
        ):
            lines += [f"{title}:" if entries else f"{title}: none", *(f"  {e}" for e in entries)]
        return "\n".join(lines)


class _DryBackend(Backend):
    """Compiles each graph, and gives zeros for its results so that tracing can go on."""

    def __init__(self, options: Options, model: nn.Module | None) -> None:
        super().__init__(options, model, whole_calls=True)
        self.breaks: dict[str, None] = {}
        self.unsupported: dict[str, None] = {}
        weights = [] if model is None else named_weights(model).values()
        if self.traced_device is None and weights and all(weight.is_meta for weight in weights):
            self.traced_device = torch.device("cpu")

    def __call__(self, graph: fx.GraphModule, inputs: Sequence[Any]) -> Compiled:
        zeros = [_zeros_maker(node.meta.get("example_value")) for node in results_of(graph.graph)]
        self._compile(graph, inputs)
        return lambda *_: [make() for make in zeros]

    def compile_linked(self, linked: Linked, *args: Any) -> tuple[Compiled, Callable[..., None]]:
        zeros = [_zeros_maker(node.meta["val"]) for node in linked.graphs.results]
        _, settle = super().compile_linked(linked, *args)
        return lambda *_: [make() for make in zeros], settle

    def _move_weights(self, *_: Any) -> None:
        pass

    def _on_unsupported(self, operators: list[UnsupportedOp]) -> None:
        self.unsupported |= dict.fromkeys(map(str, operators))

    def on_graph_break(self, description: str) -> None:
        self.breaks[description] = None


def _zeros_maker(fake: Any) -> Callable[[], Any]:
    if not isinstance(fake, Tensor):
        value = hint(fake) or 0
        return lambda: value
    shape, dtype, device = [hint(size) or 0 for size in fake.shape], fake.dtype, fake.device
    return lambda: torch.zeros(shape, dtype=dtype, device=device)


def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Says how a call would be compiled, without computing it.

    Pass the result of `partita.compile` to see the effect of its keywords.
    """
    options = copy.copy(model._backend.options) if isinstance(model, CompiledModule) else Options()
    options.strict = False
    copied, args, kwargs = stand_ins(as_given(as_module(model)), args, kwargs)
    module = as_module(copied)
    backend = _DryBackend(options, own_weights(module))
    compile_call(module, backend)(*args, **kwargs)
    return Explanation(
        graphs=backend.history.compilations,
        breaks=list(backend.breaks),
        unsupported=list(backend.unsupported),
        placement=backend.history.placement,
    )
