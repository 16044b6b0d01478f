"""Refuses to show the gradient at a result from which its own graph computes another result.

To autograd, a graph is one node. A loss's gradient does not pass through the logits that are
returned beside it, so `retain_grad`, a hook or `torch.autograd.grad` would find None or a part.
"""

import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._dynamo.eval_frame import skip_code

from partita.errors import Error
from partita.importer.nodes import place_of, results_of


class Interior(NamedTuple):
    place: str
    later: list[int]
    """The results that are computed from this one."""


def function_of(value: Any) -> Any:
    """A tensor's `grad_fn`. A chunk whose base has since been written refuses to tell."""
    try:
        return getattr(value, "grad_fn", None)
    except RuntimeError:
        return None


def find_interior_results(graph: fx.Graph, written: Sequence[int]) -> dict[int, Interior]:
    """Reads autograd's graph of a Dynamo graph's fakes. The `written` inputs follow its results."""
    inputs = graph.find_nodes(op="placeholder")
    nodes = [*results_of(graph), *(inputs[at] for at in written)]
    fakes: dict[int, Any] = {at: node.meta.get("example_value") for at, node in enumerate(nodes)}
    edges = {at: (x.grad_fn, x.output_nr) for at, x in fakes.items() if function_of(x)}
    if len(edges) < 2:
        return {}
    bits = {edge: 1 << at for at, edge in edges.items()}
    # For each function, the set of results that it is computed from.
    behind: dict[Any, int] = {None: 0}
    pending = [function for function, _ in edges.values()]
    while pending:
        following = pending[-1].next_functions
        if missing := [function for function, _ in following if function not in behind]:
            pending += missing
        else:
            sets = (behind[edge[0]] | bits.get(edge, 0) for edge in following)
            behind[pending.pop()] = functools.reduce(int.__or__, sets, 0)
    later = {at: [x for x, edge in edges.items() if behind[edge[0]] >> at & 1] for at in edges}
    return {at: Interior(place_of(nodes[at]), found) for at, found in later.items() if found}


def edge_into(node: Any, result: Any) -> int | None:
    """The output of a graph's node at which a result's gradient arrives, directly or as a view."""
    for tensor in (result, result._base):
        if function_of(tensor) is node:
            return int(tensor.output_nr)
    return None


class Watched(NamedTuple):
    """An interior result, in terms of the outputs of its graph's node."""

    at: int
    place: str
    bypasses: frozenset[int]
    is_view: bool


def watched_results(
    interior: Mapping[int, Interior], node: Any, results: Sequence[Any]
) -> list[Watched]:
    watched = []
    for at, (place, later) in interior.items():
        # Autograd does see a view that has been taken from the result itself.
        edges = {edge_into(node, results[x]) for x in later if results[x]._base is not results[at]}
        if bypasses := frozenset(edge for edge in edges if edge is not None):
            watched.append(Watched(at, place, bypasses, results[at].grad_fn is not node))
    return watched


class _Call:
    """Lives as long as the node of one call."""

    def __init__(self, watched: Sequence[Watched], results: Sequence[Any]) -> None:
        self.watched = watched
        self.results = [weakref.ref(results[x.at]) for x in watched]
        self.hooks: list[tuple[Watched, Any]] = []

    def alive(self) -> Iterator[tuple[Watched, Tensor]]:
        """A result that has since been changed in place has a node of its own."""
        for watched, reference in zip(self.watched, self.results):
            if (result := reference()) is None:
                continue
            if watched.is_view or getattr(result.grad_fn, "partita_call", None) is self:
                yield watched, result

    def observers(self, asked: set[int]) -> Iterator[tuple[Watched, str]]:
        yield from ((watched, "register_hook") for watched, hooks in self.hooks if hooks)
        for watched, result in self.alive():
            if id(result) in asked:
                yield watched, "torch.autograd.grad, or backward with `inputs`,"
            elif result.retains_grad:
                yield watched, "retain_grad"


# Unlike a WeakSet, this may be copied while other threads change it.
_calls: set[weakref.ref[_Call]] = set()


def watch(watched: Sequence[Watched], node: Any, results: Sequence[Any]) -> None:
    node.partita_call = _Call(watched, results)
    _calls.add(weakref.ref(node.partita_call, _calls.discard))


def _live_calls() -> list[_Call]:
    return [call for reference in _calls.copy() if (call := reference())]


def _reached(roots: Iterable[Any]) -> set[tuple[Any, int]]:
    """The outputs of watched calls at which a gradient will arrive."""
    pending = [(x.grad_fn if isinstance(x, Tensor) else x.node, x.output_nr) for x in roots]
    reached, seen = set(), set()
    while pending:
        function, output = pending.pop()
        if call := getattr(function, "partita_call", None):
            reached.add((call, output))
        if function is not None and function not in seen:
            seen.add(function)
            pending += function.next_functions
    return reached


@torch.compiler.disable
def _check_backward(roots: Iterable[Any], inputs: Iterable[Any]) -> None:
    asked = set(map(id, inputs))
    observed = [(call, *found) for call in _live_calls() for found in call.observers(asked)]
    reached = _reached(roots) if observed else set()
    for call, watched, how in observed:
        if any((call, output) in reached for output in watched.bypasses):
            raise Error(
                f"{how} cannot see the gradient at the result of {watched.place}, as the compiled "
                "graph also computes from that value what is being differentiated; call "
                "torch._dynamo.graph_break() after it, or compile the two parts apart"
            )


@torch.compiler.disable
def _note_hooks(tensor: Tensor) -> None:
    """Hooks stay in force after their tensor has gone."""
    for call in _live_calls():
        call.hooks += ((x, tensor._backward_hooks) for x, y in call.alive() if y is tensor)


def _skipped(wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo does not trace what it wraps either."""
    skip_code(wrapper.__code__)
    return wrapper


def checking_backward(run_backward: Callable[..., Any]) -> Callable[..., Any]:
    """Checks each backward pass before it starts. It does nothing while no result is watched."""

    @functools.wraps(run_backward)
    def checked_backward(roots: Any, *args: Any, **kwargs: Any) -> Any:
        if _calls:
            _check_backward(roots, args[3] if len(args) > 3 else kwargs.get("inputs", ()))
        return run_backward(roots, *args, **kwargs)

    return _skipped(checked_backward)


def noting_hooks(register_hook: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(register_hook)
    def noted_hook(tensor: Tensor, hook: Any) -> Any:
        handle = register_hook(tensor, hook)
        if _calls and not tensor.is_leaf:
            _note_hooks(tensor)
        return handle

    return _skipped(noted_hook)
