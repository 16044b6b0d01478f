"""One call of a CUDA operator: computed on the CPU, and declared to the simulator."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload

from simulated_cuda import driver
from simulated_cuda.memory import Aliases, bounds

_INCLUDED = DispatchKeySet(DispatchKey.BackendSelect)
_EXCLUDED = (
    DispatchKeySet(DispatchKey.ADInplaceOrView)
    .add(DispatchKey.AutogradFunctionality)
    .add(DispatchKey.AutocastCPU)
    .add(DispatchKey.AutocastCUDA)
    .add(DispatchKey.Python)
    .add(DispatchKey.PythonTLSSnapshot)
)
_SIZE_DEPENDS_ON_DATA = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
# Batch norms write these, though their schemas do not say so.
_STATISTICS = ("running_mean", "running_var")


@contextlib.contextmanager
def _unobserved() -> Iterator[None]:
    """A kernel's inside is hidden from autocast, autograd, modes and the profiler."""
    with torch._C._ForceDispatchKeyGuard(_INCLUDED, _EXCLUDED), torch._C.DisableTorchFunction():
        torch.autograd._enable_record_function(False)
        try:
            yield
        finally:
            torch.autograd._enable_record_function(True)


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _leaves(item)]
    return [value]


def _tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in _leaves(value) if isinstance(leaf, Tensor)]


def _map(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = [_map(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value) if isinstance(value, Tensor) else value


def _split_off(generator: torch.Generator) -> torch.Generator:
    """A CPU generator for one kernel. As on a GPU, its numbers are not those of the CPU's seed."""
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    return torch.Generator().manual_seed(hash((generator.initial_seed(), offset)))


class Launch:
    """`compute` takes the operator's arguments, with CPU tensors."""

    def __init__(
        self, op: OpOverload, compute: Callable[..., Any], args: tuple, kwargs: dict[str, Any]
    ) -> None:
        self._op, self._compute, self._positional = op, compute, len(args)
        self._schema = {argument.name: argument for argument in op._schema.arguments}
        self._arguments = dict(zip(self._schema, args)) | kwargs
        self._aliases = Aliases()
        # By identity, each tensor that the computation is given or gives, and the one on the GPU.
        self._originals: dict[int, tuple[Tensor, Tensor]] = {}

    def run(self) -> Any:
        with _unobserved():
            self._device = self._find_device()
            self._stream = torch._C._cuda_getCurrentRawStream(self._device.index)
            self._wrap_numbers()
            if self._waits():
                torch.cuda.current_stream(self._device).synchronize()
            return self._capture() if driver.is_capturing(self._stream) else self._execute()

    def _find_device(self) -> torch.device:
        if device := self._arguments.get("device"):
            return torch.device("cuda", torch.cuda._utils._get_device_index(device, optional=True))
        operands = [value for name, value in self._arguments.items() if not self._is_index(name)]
        devices = {tensor.device for tensor in _tensors(operands) if tensor.is_cuda or tensor.dim()}
        devices |= {t.device for t in _tensors(list(self._arguments.values())) if t.is_cuda}
        devices |= {tensor.device for tensor in self._written()}
        if len(devices) > 1:
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{' and '.join(sorted(map(str, devices)))}! (in {self._op.name()})"
            )
        return devices.pop()

    def _is_index(self, name: str) -> bool:
        """Advanced indices may be on the CPU."""
        return name == "indices" and str(self._schema[name].type) == "List[Optional[Tensor]]"

    def _wrap_numbers(self) -> None:
        """The dispatcher hands over scalars in place of tensors, but takes few of them back."""
        if torch._C._should_allow_numbers_as_tensors(self._op._opname):
            return
        for name, value in self._arguments.items():
            if (
                isinstance(value, int | float | complex)
                and str(self._schema[name].type) == "Tensor"
            ):
                peers = [v for k, v in self._arguments.items() if k not in ("condition", "out")]
                dtype = torch.result_type(next(iter(_tensors(peers)), value), value)
                self._arguments[name] = torch.tensor(value, dtype=_widest(value)).to(dtype)

    def _waits(self) -> bool:
        """Whether the real kernel makes the host wait, for a size or a blocking copy."""
        if "indices" in self._schema and self._is_index("indices"):
            indices = _tensors(self._arguments["indices"])
            return any(index.is_cpu or index.dtype == torch.bool for index in indices)
        is_told = self._arguments.get("output_size") is not None
        return not is_told and not _SIZE_DEPENDS_ON_DATA.isdisjoint(self._op.tags)

    def _written(self) -> list[Tensor]:
        return _tensors(
            [
                value
                for name, value in self._arguments.items()
                if self._schema[name].is_write
                or (name in _STATISTICS and self._arguments.get("training"))
            ]
        )

    def _generator(self) -> torch.Generator | None:
        if torch.Tag.nondeterministic_seeded not in self._op.tags:
            return None
        # Attention draws only for dropout, and its backward pass is handed the seed.
        if "dropout_p" in self._schema and (
            not self._arguments.get("dropout_p") or "philox_seed" in self._schema
        ):
            return None
        generator = self._arguments.get("generator")
        if generator is None:
            return torch.cuda.default_generators[self._device.index]
        if generator.device.type != "cuda":
            raise RuntimeError(
                f"Expected a 'cuda' device type for generator but found '{generator.device.type}'"
            )
        return generator

    def _convert(self, convert: Callable[[Tensor], Tensor], device: str) -> dict[str, Any]:
        converted: dict[int, Tensor] = {}

        def once(tensor: Tensor) -> Tensor:
            if id(tensor) not in converted:
                # A captured launch keeps the value that a CPU operand has now.
                standin = convert(tensor) if tensor.is_cuda else tensor.clone()
                converted[id(tensor)], self._originals[id(standin)] = standin, (standin, tensor)
            return converted[id(tensor)]

        arguments = {name: _map(once, value) for name, value in self._arguments.items()}
        return arguments | ({"device": torch.device(device)} if "device" in arguments else {})

    def _bind(self) -> Callable[[], Any]:
        """The computation, which holds no tensor of the GPU."""
        arguments, generator = self._convert(self._aliases.of, "cpu"), self._generator()
        compute, positional = self._compute, self._positional

        def call() -> Any:
            drawn = {"generator": _split_off(generator)} if generator else {}
            return _call(compute, arguments | drawn, positional)

        return call

    def _place(self, result: Tensor) -> Tensor:
        """The tensor on the GPU for a result: an argument that was written, or a new one."""
        if result.layout != torch.strided or result.is_quantized or result.is_nested:
            raise NotImplementedError(f"on the simulator, {self._op.name()} needs dense tensors")
        original = self._originals.get(id(result), (None, None))[1]
        if not any(original is tensor for tensor in self._written()):
            return torch.empty_like(result, device=self._device)
        assert original is not None
        if original.shape != result.shape:
            original.resize_(result.shape).as_strided_(result.shape, result.stride())
        return original

    def _execute(self) -> Any:
        values = self._bind()()
        results = _map(self._place, values)
        for value, result in zip(_tensors(values), _tensors(results)):
            if result.data_ptr() != value.data_ptr():
                self._aliases.of(result).copy_(value)
        self._issue(results)
        return results

    def _capture(self) -> Any:
        def to_meta(tensor: Tensor) -> Tensor:
            return torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta"
            )

        try:
            shapes = _call(self._op, self._convert(to_meta, "meta"), self._positional)
        except NotImplementedError as error:
            raise NotImplementedError(
                f"the simulator cannot capture {self._op.name()}, which has no meta kernel"
            ) from error
        results = _map(self._place, shapes)
        call, targets = self._bind(), _leaves(_map(self._aliases.of, results))

        def replay() -> None:
            with _unobserved():
                for target, value in zip(targets, _leaves(call())):
                    # The CPU's kernels leave out some of what a GPU's save for the backward pass.
                    if len(pair := _tensors([target, value])) == 2 and all(map(Tensor.numel, pair)):
                        target.copy_(value)

        self._issue(results, replay)
        return results

    def _issue(self, results: Any, replay: Callable[[], None] | None = None) -> None:
        written = {id(tensor): tensor for tensor in self._written() + _tensors(results)}
        operands = _tensors(list(self._arguments.values()))
        reads = bounds(t for t in operands if t.is_cuda and id(t) not in written)
        writes = bounds(written.values())
        if reads or writes:
            driver.issue(self._op.name(), self._device.index, self._stream, reads, writes, replay)


def _widest(number: complex) -> torch.dtype | None:
    return {float: torch.float64, complex: torch.complex128}.get(type(number))


def _call(function: Callable[..., Any], arguments: dict[str, Any], positional: int) -> Any:
    items = list(arguments.items())
    return function(*(value for _, value in items[:positional]), **dict(items[positional:]))
