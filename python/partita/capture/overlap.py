"""Keeps a graph right however its inputs lie in memory, which Dynamo does not guard.

A graph is compiled for inputs that are apart. Where a written input overlaps another, or where
`as_strided` reaches past an input, a variant takes the memory that they lie in as one vector, and
makes them from it as views.
"""

import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch._C import _storage_address  # type: ignore[attr-defined]

from partita.capture.aot import Compiled
from partita.capture.functionalization import WriteNeedsMemory
from partita.capture.lent import any_is_lent, in_common_storages
from partita.capture.rebasing import rebase_strided_views
from partita.capture.returned_views import fake_of, keep_returned_views
from partita.capture.strides import extent, span
from partita.errors import Error
from partita.forking import new_lock
from partita.importer.layout import Layout

CompileGraph = Callable[[fx.GraphModule, Sequence[Any]], tuple[Compiled, set[int]]]

# In place of the offset at which an input needs no region, if there is none.
_NOWHERE = -1


class _Region(NamedTuple):
    """Bytes of a storage, and the inputs that lie there."""

    start: int
    end: int
    members: list[int]


def _strided_reads(module: fx.GraphModule) -> Iterator[tuple[fx.Node, list[int]]]:
    """The calls of `as_strided` and its relatives, and the inputs whose memory each reads."""
    inputs = {node: at for at, node in enumerate(module.graph.find_nodes(op="placeholder"))}
    graphs = (x.graph for x in module.modules() if isinstance(x, fx.GraphModule))
    for node in itertools.chain.from_iterable(graph.nodes for graph in graphs):
        name = str(getattr(node.target, "__name__", node.target))
        if not (node.op.startswith("call") and name.startswith("as_strided")):
            continue
        source = node.all_input_nodes[0]
        storage = _storage_address(fake_of(source))
        sharing = [x for x in inputs if _is_in(fake_of(x), storage)]
        while source.all_input_nodes:
            source = source.all_input_nodes[0]
        yield node, [inputs[x] for x in ([source] if source in sharing else sharing)]


def _is_in(value: Any, storage: int) -> bool:
    is_strided = isinstance(value, Tensor) and value.layout == torch.strided
    return is_strided and _storage_address(value) == storage


def _offsets_assumed(module: fx.GraphModule, inputs: Sequence[Any]) -> dict[int, int]:
    """For the inputs whose place in their storage matters, where the graph takes them to start."""
    placeholders = module.graph.find_nodes(op="placeholder")
    assumed: dict[int, int] = {}
    for node, positions in _strided_reads(module):
        for at in positions:
            whole, view = fake_of(placeholders[at]), fake_of(node)
            start = view.storage_offset() - whole.storage_offset()
            is_view = _is_in(view, _storage_address(whole)) and view.dtype == whole.dtype
            end = start + extent(view.shape, view.stride())
            if is_view and Layout.of(whole).is_dense and start >= 0 and end <= whole.numel():
                if len(node.args) > 3 or "storage_offset" in node.kwargs:
                    assumed.setdefault(at, _NOWHERE if inputs[at].storage_offset() else 0)
            elif _fills_storage(inputs[at]):
                assumed.setdefault(at, 0)
            else:
                assumed[at] = _NOWHERE
    return assumed


def _fills_storage(tensor: Tensor) -> bool:
    return Layout.of(tensor).is_dense and tensor.nbytes == tensor.untyped_storage().nbytes()


def _regions(
    inputs: Sequence[Any], written: Collection[int], exposed: Collection[int], trains: bool
) -> list[_Region]:
    """An `exposed` input gets the whole of its storage."""
    by_storage: dict[int, list[int]] = {}
    for at, value in enumerate(inputs):
        if isinstance(value, Tensor):
            by_storage.setdefault(_storage_address(value), []).append(at)

    def region_of(at: int) -> _Region:
        tensor = inputs[at]
        if at in exposed:
            return _Region(0, tensor.untyped_storage().nbytes(), [at])
        # Views of one base count their versions together, so a write to one spoils a saved other.
        return _Region(*span(tensor._base if trains and tensor._is_view() else tensor), [at])

    def are_tied(first: _Region, second: _Region) -> bool:
        # Views of an empty base have no bytes in common, but they do have its history.
        return second.start < first.end or (trains and first.end == second.end == first.start)

    regions = []
    for positions in by_storage.values():
        joined: list[_Region] = []
        is_shared = len(positions) > 1 and any(at in written for at in positions)
        for region in sorted(region_of(at) for at in positions if is_shared or at in exposed):
            if is_shared and joined and are_tied(joined[-1], region):
                start, end, members = joined.pop()
                region = _Region(start, max(end, region.end), members + region.members)
            joined.append(region)
        for region in joined:
            is_written = len(region.members) > 1 and any(at in written for at in region.members)
            if is_written or any(at in exposed for at in region.members):
                regions.append(region)
    return regions


def _root(tensor: Tensor) -> Tensor:
    """The tensor to which autograd traces writes, and the gradients of all its views."""
    is_own = tensor._base is None or (tensor.is_leaf and tensor.requires_grad)
    return tensor if is_own else tensor._base  # type: ignore[return-value]


def _memory(region: _Region, inputs: Sequence[Any], written: Collection[int]) -> Tensor:
    """The region as a vector: of bytes, if its tensors differ in dtype."""
    members = [inputs[at] for at in sorted(region.members, key=lambda at: at not in written)]
    trained = {id(_root(x)): _root(x) for x in members if x.requires_grad}
    is_written = any(at in written for at in region.members)
    root = next(iter(trained.values()), _root(members[0]))
    if len(members) == 1 and not is_written:
        root = members[0]
    is_mixed = any(x.dtype != root.dtype for x in members)
    is_differentiated = bool(trained) and torch.is_grad_enabled()
    if any(x.is_conj() or x.is_neg() for x in members):
        raise Error("a conjugated or negated view cannot share memory with a written input")
    if is_differentiated and (len(trained) > 1 or is_mixed):
        raise Error(
            "inputs that require gradients share memory with a written input, but are not views "
            "of one tensor with one dtype; pass a clone of one"
        )
    if is_mixed:
        start = region.start - region.start % max(x.itemsize for x in members)
        memory = torch.empty(0, dtype=torch.uint8, device=root.device)
        return memory.set_(root.untyped_storage(), start, (region.end - start,), (1,))
    length, start = (region.end - region.start) // root.itemsize, region.start // root.itemsize
    memory = (root if is_differentiated or not trained else root.detach()).as_strided(
        (length,), (1,), start
    )
    # AOTAutograd could not copy into a view of a leaf, whose writes autograd never sees.
    if is_differentiated and _root(root).is_leaf and is_written:
        memory = torch.ops.aten._unsafe_view(memory, (length,))
    return memory


class _Place(NamedTuple):
    """Where an input lies in a region."""

    position: int
    region: int
    offset: int
    """In bytes."""


def _with_regions(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    memories: Sequence[Tensor],
    places: Sequence[_Place],
) -> fx.GraphModule:
    """A graph that takes the regions after its other inputs, and ignores those that lie there.

    It has the integers built in, and takes any tensor for each: AOTAutograd could not save them.
    """
    graph, originals = fx.Graph(), module.graph.find_nodes(op="placeholder")
    values: dict[fx.Node, Any] = {node: graph.node_copy(node) for node in originals}
    added = [graph.placeholder(f"memory_{index}") for index in range(len(memories))]
    values |= {node: x for node, x in zip(originals, inputs) if isinstance(x, int)}
    for position, region, offset in places:
        memory, like = memories[region], inputs[position]
        view: Any = fx.Proxy(added[region])
        if memory.requires_grad and not like.requires_grad:
            view = view.detach()
        length = (extent(like.shape, like.stride()) if like.numel() else 0) * like.itemsize
        view = view[offset // memory.itemsize : (offset + length) // memory.itemsize]
        if like.dtype != memory.dtype:
            view = view.view(like.dtype)
        # Even the stride of a dimension of size 1 decides how some results lie.
        if (layout := Layout.of(like)).is_dense and (layout.strides == like.stride() or not length):
            view = view.view(layout.stored_shape).permute(layout.inverse_order)
        else:
            view = view.as_strided(tuple(like.shape), like.stride())
        values[originals[position]] = view.node
    graph.output(graph.graph_copy(module.graph, values))
    return fx.GraphModule(module, graph)


def _sizes(inputs: Sequence[Any]) -> Hashable:
    return tuple((x.shape, x.stride()) if isinstance(x, Tensor) else x for x in inputs)


def dispatch_on_overlap(
    module: fx.GraphModule, first_inputs: Sequence[Any], compile_graph: CompileGraph
) -> Compiled:
    """`compile_graph` takes inputs to be apart, and also returns the positions that it writes."""
    rebase_strided_views(module)
    with_views_restored = keep_returned_views(module)
    return with_views_restored(_dispatching(module, first_inputs, compile_graph))


def _dispatching(
    module: fx.GraphModule, first_inputs: Sequence[Any], compile_graph: CompileGraph
) -> Compiled:
    is_tensor = [isinstance(x, Tensor) for x in first_inputs]
    tensor_count = sum(is_tensor)
    assumed = _offsets_assumed(module, first_inputs)
    # If no call can use the graph as it is, it is not compiled, and any input may be written.
    apart, written = None, set(itertools.compress(itertools.count(), is_tensor))

    def expose_gaps(inputs: Sequence[Any]) -> bool:
        """Whether that changes anything."""
        with_gaps = [at for at in written if not Layout.of(inputs[at]).is_dense]
        new = {at: _NOWHERE for at in with_gaps if assumed.get(at) != _NOWHERE}
        assumed.update(new)
        return bool(new)

    try:
        if _NOWHERE not in assumed.values():
            apart, written = compile_graph(module, first_inputs)
    except WriteNeedsMemory:
        if not expose_gaps(first_inputs):
            raise
    if apart and not written and not assumed:
        return apart
    trains = torch.is_grad_enabled() and any(getattr(x, "requires_grad", 0) for x in first_inputs)
    variants: dict[Hashable, tuple[Compiled, set[int]]] = {}
    lock = new_lock()

    is_transient = [isinstance(x, Tensor) and type(x) is not nn.Parameter for x in first_inputs]

    def call(*inputs: Any) -> Any:
        if written and any_is_lent(itertools.compress(inputs, is_transient)):
            inputs = in_common_storages(inputs, written)
        exposed = [at for at, offset in assumed.items() if inputs[at].storage_offset() != offset]
        # A decoder has hundreds of inputs, which this shortcut visits without a loop in Python.
        storages = set(map(_storage_address, itertools.compress(inputs, is_tensor)))
        is_plain = not exposed and (len(storages) == tensor_count or not written)
        if is_plain or not (regions := _regions(inputs, written, exposed, trains)):
            return apart(*inputs)  # type: ignore[misc]
        if any(at in assumed for region in regions for at in region.members):
            regions = _regions(inputs, written, assumed, trains)

        memories = [_memory(region, inputs, written) for region in regions]
        places = tuple(
            _Place(at, index, span(inputs[at])[0] - span(memories[index])[0])
            for index, region in enumerate(regions)
            for at in region.members
        )
        key = (places, _sizes([*inputs, *memories]), tuple(x.requires_grad for x in memories))
        values = [*(torch.empty(0) if isinstance(x, int) else x for x in inputs), *memories]
        try:
            with lock:
                if key not in variants:
                    variant = _with_regions(module, inputs, memories, places)
                    variants[key] = compile_graph(variant, values)
        except WriteNeedsMemory:
            if not expose_gaps(inputs):
                raise
            return call(*inputs)
        compiled, changed = variants[key]
        for index, region in enumerate(regions if trains else ()):
            if len(inputs) + index not in changed:
                values[len(inputs) + index] = _memory(region, inputs, ())
        # Only the views of a region's root will see its version change.
        unaware = [
            inputs[position]
            for position, index, _ in places
            if len(inputs) + index in changed and position in written
            if _root(inputs[position]) is not _root(memories[index])
        ]
        results = compiled(*values)
        torch.autograd.graph.increment_version(unaware)
        return results

    return call
