"""Runs programs through Partita, and reduces one that goes wrong."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch._functorch import config

import partita
from utils.fuzz.oracle import Expected, Memory, expected
from utils.fuzz.program import Program, as_module
from utils.fuzz.values import Uncertain, Value, shares_memory


def _layout(tensor: Tensor) -> list[int] | None:
    """The strides that matter of a tensor without gaps or repeats."""
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    is_dense = tensor.numel() and tensor.detach().permute(order).is_contiguous()
    return [y for x, y in zip(tensor.shape, tensor.stride()) if x > 1] if is_dense else None


def _differences(
    program: Program, tensors: Mapping[Value, Tensor], wanted: Expected
) -> Iterator[str]:
    """Compares the results and the memory: elements, strides, and which are views of which."""
    values = [value for value in program.values if value in tensors]
    for value in values:
        actual, sample = tensors[value], wanted.samples[value]
        if mismatch := sample.mismatch(actual.detach().cpu()):
            yield f"{value}: {mismatch}"
        if _layout(sample.eager) not in (None, _layout(actual)):
            yield f"{value} has the strides {actual.stride()}, not {sample.eager.stride()}"
        if actual.requires_grad != sample.eager.requires_grad:
            yield f"{value} has requires_grad={actual.requires_grad}"
    for pair in itertools.combinations((x for x in values if tensors[x].numel()), 2):
        ours, theirs = [tensors[x] for x in pair], [wanted.samples[x].eager for x in pair]
        distances = [
            b.data_ptr() - a.data_ptr() if shares_memory(a, b) else None for a, b in (ours, theirs)
        ]
        if distances[0] != distances[1]:
            yield f"{pair[1]} lies {distances[0]} bytes after {pair[0]}, not {distances[1]}"


def _run(programs: Sequence[Program], target: str, oracle: Sequence[Expected]) -> Iterator[str]:
    mode, device = programs[0].mode, "cuda" if target == "cuda" else "cpu"
    weights = {
        x: nn.Parameter(x.contents[0].detach().clone(), x.contents[0].requires_grad)
        for program in programs
        for x in program.values
        if x.is_weight
    }
    model, device_map = as_module(programs, weights)
    # Logical devices share whatever GPUs there are.
    present = torch.cuda.device_count() if target == "cuda" else 2
    devices = [device % present for device in range(max(device_map.values()) + 1)]
    compiled = partita.compile(
        model,
        device_map=device_map,
        target=target,
        devices=None if target == "host" else devices,
        freeze=mode.freeze,
        strict=True,
    )
    inputs = [value for program in programs for value in program.inputs]
    outputs = [value for program in programs for value in program.outputs]
    for call, wanted in enumerate(oracle):
        for value, weight in weights.items() if call else ():
            if not weight.is_leaf:  # The last call wrote a trained value to it.
                weight.detach_()
            weight.data.copy_(value.contents[call])
        memory = Memory(programs, call, weights, device)
        for value in inputs:
            for dim in (dim for dim, sizes in enumerate(value.sizes) if len(set(sizes)) > 1):
                torch._dynamo.maybe_mark_dynamic(memory.tensors[value], dim)
        torch.manual_seed(call)
        with mode.entered(), config.patch(activation_memory_budget=mode.budget):
            results = compiled(*(memory.tensors[value] for value in inputs))
        tensors = memory.tensors | dict(zip(outputs, results, strict=True))
        for program in programs:
            yield from (f"call {call + 1}: {x}" for x in _differences(program, tensors, wanted))

        for value, gradient in memory.gradients(results).items():
            if (sample := wanted.gradients[value]) is None or gradient is None:
                other = gradient if sample is None else sample.eager
                if other is not None and other.any():
                    yield f"call {call + 1}: the gradient of {value} is None on one side only"
            elif mismatch := sample.mismatch(gradient.cpu()):
                yield f"call {call + 1}: the gradient of {value}: {mismatch}"
        if not torch.equal(torch.get_rng_state(), wanted.generator):
            yield f"call {call + 1}: the generator is in another state"


def failure(programs: Sequence[Program], target: str) -> str | None:
    """Compiles programs of one mode as one, and says what went wrong, if anything did."""
    oracle = [expected(programs, call) for call in range(programs[0].mode.calls)]
    torch.compiler.reset()
    try:
        return next(_run(programs, target, oracle), None)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def reduced(program: Program, target: str, message: str) -> tuple[Program, str]:
    """The simplest relative of a failing program that still fails, and its failure."""
    for simpler in program.simplifications():
        try:
            simpler_message = failure([simpler], target)
        except (RuntimeError, IndexError, Uncertain):  # Eager PyTorch rejects it.
            continue
        if simpler_message:
            return reduced(simpler, target, simpler_message)
    return program, message


def findings(programs: Sequence[Program], target: str, reduce: bool = True) -> list[str]:
    """A report for each program that fails on the target. All must have one mode."""
    try:
        message = failure(programs, target)
    except Uncertain:  # One that follows others draws other numbers than it was made with.
        return [report for program in programs for report in findings([program], target, reduce)]
    if message is None:
        return []
    if len(programs) > 1:
        halves = programs[: len(programs) // 2], programs[len(programs) // 2 :]
        apart = [report for half in halves for report in findings(half, target, reduce)]
        seeds = [program.seed for program in programs]
        return apart or [f"# seeds {seeds}, only when compiled together\n{target}: {message}"]
    program, message = reduced(programs[0], target, message) if reduce else (programs[0], message)
    return [f"{program}\n{target}: {message}"]
