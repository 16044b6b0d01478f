"""Takes each call of a PyTorch function, notes it on a tape, and returns stand-ins.

A stand-in is an empty tensor, for which the recorder answers every question. Only the first call
of a function with given types runs on fake tensors, so a repeated block costs just its Python.
"""

import contextlib
import functools
import logging
import operator
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode_temporarily

from partita.capture import context
from partita.recording.encoding import Tree, decode, encode, refuse, tagged
from partita.recording.refusals import Declined, NeedsValues
from partita.recording.sizes import Sizes, StandIn
from partita.recording.symbols import TensorType
from partita.recording.tape import Input, Mode, Operation, Step, Tape

# Their answers follow from the types of their arguments.
_QUESTIONS = {
    *("shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "stride", "__len__"),
    *("dtype", "device", "layout", "type", "get_device", "element_size", "itemsize", "nbytes"),
    *("is_cpu", "is_cuda", "is_meta", "is_mps", "is_xpu", "is_xla", "is_mkldnn", "is_signed"),
    *("is_sparse", "is_nested", "is_quantized", "is_complex", "is_floating_point"),
    *("is_contiguous", "result_type", "promote_types", "can_cast", "sym_max", "sym_min"),
    *("sym_int", "sym_float", "sym_not", "sym_sqrt"),
}
_WITHOUT_RESULT = {"__setitem__", "_assert_async"}
_OF_THE_THREAD = {"_set_grad_enabled", "_parse_to"}
# They reach a tensor's memory, its place in autograd's graph, or change its type in place.
_REFUSED = {
    *("__set__", "__delete__", "grad", "grad_fn", "_grad", "_base", "backward", "__deepcopy__"),
    *("requires_grad_", "detach_", "set_", "resize_", "resize_as_", "share_memory_", "pin_memory"),
    *("as_strided", "as_strided_", "as_strided_scatter", "as_strided_copy", "as_subclass"),
}
# Fake tensors have their own way of indexing.
_EQUIVALENTS: dict[str, Any] = {
    "data": Tensor.detach,
    "__getitem__": operator.getitem,
    "__setitem__": operator.setitem,
}
_LIBRARIES = tuple(os.path.dirname(x) + os.sep for x in (torch.__file__, os.path.dirname(__file__)))
_NAMESPACES = ("aten", "prims", "partita", "transformers")


class _Value:
    __slots__ = ("is_stand_in", "may_need_gradient", "number", "requires_grad", "tensor", "type")

    def __init__(self, number: int, tensor: Tensor, kind: int, may_need_gradient: bool) -> None:
        self.number, self.tensor, self.type = number, tensor, kind
        self.may_need_gradient, self.is_stand_in = may_need_gradient, True
        self.requires_grad: bool | None = None
        """Known only for inputs."""


class _Outcome(NamedTuple):
    operation: Operation | None
    """None for a question."""
    result: Tree
    tensors: Sequence[tuple[int | None, int, bool]]
    """For each in the result: which operand it is, if any; its type; whether it can be
    differentiated with respect to the operands."""
    is_write: bool


@functools.cache
def _short_name(function: Any) -> str:
    name: str = getattr(function, "__name__", "")
    return function.__self__.__name__ if name == "__get__" else name


def _portable_name(function: Any) -> str | None:
    """A name that leads to just this function in any process with the same libraries."""
    if isinstance(function, OpOverload | OpOverloadPacket):
        return f"ops.{function}" if str(function).partition(".")[0] in _NAMESPACES else None
    name = _short_name(function)
    home = getattr(function, "__module__", None) or "torch"
    if home.partition(".")[0] not in ("torch", "_operator"):
        raise Declined(f"{name} is not PyTorch's, but overrides its functions")
    homes = {
        "Tensor": Tensor,
        "variables": torch._C._VariableFunctions,
        home: sys.modules.get(home),
    }
    for prefix, owner in homes.items():
        member = getattr(owner, name, None)
        if member == function or getattr(member, "__get__", None) == function:
            return f"{prefix}.{name}"
    # These are wrappers under the names of what they wrap.
    methods = (alias for alias, member in vars(Tensor).items() if member is function)
    return next((f"Tensor.{alias}" for alias in methods), None)


class _Tripwire(TorchDispatchMode):
    """An operator that no function of Python called would compute on the empty stand-ins."""

    def __init__(self, recorder: "Recorder") -> None:
        super().__init__()
        self._recorder = recorder

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._recorder.is_paused:
            return op(*args, **kwargs or {})
        raise self._recorder.fail(Declined(f"native code calls {op}"))


class Recorder(TorchFunctionMode):
    def __init__(
        self, sizes: Sizes, device: torch.device | None, adopt: Callable[[Tensor], bool]
    ) -> None:
        """`device` is where every tensor seems to be, if anywhere.

        `adopt` hears of each real tensor that becomes an input, and says if it is a weight.
        """
        super().__init__()
        self.tape, self._sizes, self._symbols = Tape(), sizes, sizes.symbols
        self._device, self._adopt = device, adopt
        self.failure: BaseException | None = None
        """Kept here, as the model may swallow it."""
        self.is_paused = self.skipped_requires_grad = False
        self.checkpoint = 0
        self.modules: tuple[int, ...] = ()
        self.values: dict[int, _Value] = {}
        self.dependencies: dict[int, list[int]] = {}
        """For each value, those to which its gradient passes."""
        self._type_numbers: dict[TensorType, int] = {}
        self._types: list[TensorType] = []
        self._fakes: dict[tuple[int, int], Tensor] = {}
        self._outcomes: dict[Any, _Outcome] = {}
        self._operations: dict[Any, Operation] = {}
        self._is_users: dict[int, tuple[bool, CodeType]] = {}
        self._gradients_are_known = True

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        # Dynamo reports an operator that fails.
        log = logging.getLogger(FakeTensorMode.__module__)
        log.addFilter(silence := lambda _: not context.recording.get())
        try:
            with self, _Tripwire(self):
                yield
        finally:
            log.removeFilter(silence)

    def fail(self, failure: BaseException) -> BaseException:
        self.failure = self.failure or failure
        return failure

    # Values.

    def _type_number(self, kind: TensorType) -> int:
        if kind not in self._type_numbers:
            self._type_numbers[kind] = len(self._types)
            self._types.append(kind)
        return self._type_numbers[kind]

    def _add_value(self, tensor: Tensor | None, kind: int, may_need_gradient: bool) -> _Value:
        if tensor is None:
            with torch._C._DisableTorchDispatch():
                tensor = torch.empty(0, device="meta")
        value = self.values[id(tensor)] = _Value(len(self.values), tensor, kind, may_need_gradient)
        return value

    def add_input(self, real: Tensor, kind: TensorType, is_weight: bool | None = None) -> Tensor:
        """An argument gets a stand-in. A tensor that the model holds stands for itself."""
        is_host_scalar = real.dim() == 0 and real.is_cpu
        if self._device and not is_host_scalar:
            kind = kind._replace(device=encode(self._device, refuse))
        tensor = None if is_weight is None else real
        value = self._add_value(tensor, self._type_number(kind), real.requires_grad)
        value.requires_grad, value.is_stand_in = real.requires_grad, tensor is None
        self.tape.inputs.append(Input(value.number, kind, real.requires_grad, bool(is_weight)))
        return value.tensor

    def value_of(self, tensor: Tensor) -> _Value:
        if id(tensor) not in self.values:
            is_weight = self._adopt(tensor)
            self.add_input(tensor, self._symbols.type_of(tensor), is_weight)
        return self.values[id(tensor)]

    def type_of(self, tensor: Tensor) -> TensorType:
        return self._types[self.value_of(tensor).type]

    # Calls.

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        observer = sys.getprofile()
        sys.setprofile(None)
        try:
            if self.is_paused or _short_name(function) in _OF_THE_THREAD:
                return function(*args, **kwargs or {})
            return self._record(function, args, kwargs or {}, sys._getframe(1))
        except (Declined, NeedsValues) as failure:
            raise self.fail(failure) from None
        except Exception as error:
            if self.is_paused:
                raise
            ones = self._symbols.ones
            raise self.fail(NeedsValues(ones) if ones else Declined(str(error))) from error
        finally:
            sys.setprofile(observer)

    def _record(self, function: Any, args: Any, kwargs: Any, frame: FrameType) -> Any:
        name = _short_name(function)
        if name == "requires_grad":
            return self._requires_grad(self.value_of(args[0]))
        if name == "requires_grad_" and frame.f_code.co_name.startswith("make_inputs_require_grad"):
            return self._skip_requires_grad(args[0])
        operands: list[_Value] = []

        def leaf(item: Any) -> Tree:
            if isinstance(item, Tensor):
                if (value := self.value_of(item)) not in operands:
                    operands.append(value)
                return "tensor", operands.index(value)
            return item.tree if isinstance(item, StandIn) else self._symbols.encode_scalar(item)

        arguments, mode = encode((args, kwargs), leaf), Mode.current()
        key = (function, arguments, mode, *[x.type for x in operands])
        if (outcome := self._outcomes.get(key)) is None:
            with _pop_mode_temporarily():
                outcome = self._outcomes[key] = self._try(function, arguments, mode, operands)
        results = self._add_step(outcome, operands, frame) if outcome.operation else []
        return decode(outcome.result, self._sizes.leaves | {"tensor": results.__getitem__})

    def _add_step(
        self, outcome: _Outcome, operands: Sequence[_Value], frame: FrameType
    ) -> list[Tensor]:
        assert outcome.operation is not None
        sources = [x.number for x in operands if x.may_need_gradient]
        results = []
        for operand, kind, is_differentiable in outcome.tensors:
            if operand is not None:
                results.append(operands[operand])
                continue
            results.append(self._add_value(None, kind, is_differentiable and bool(sources)))
            if results[-1].may_need_gradient and outcome.operation.mode.has_gradients:
                self.dependencies[results[-1].number] = list(sources)
        if outcome.is_write and sources and outcome.operation.mode.has_gradients:
            target = results[0] if results else operands[0]
            # Its views, and the tensor that it is a view of, change with it.
            self._gradients_are_known &= target.may_need_gradient
            target.may_need_gradient = True
            others = (source for source in sources if source != target.number)
            self.dependencies.setdefault(target.number, []).extend(others)
        inputs, outputs = (tuple([x.number for x in xs]) for xs in (operands, results))
        place = self.modules, self._line(frame), self.checkpoint
        self.tape.steps.append(Step(outcome.operation, inputs, outputs, *place))
        return [result.tensor for result in results]

    def _line(self, innermost: FrameType) -> tuple[str, int]:
        """Of the user's code, or failing that of PyTorch's."""
        frame: FrameType | None = innermost
        while frame is not None and frame.f_code is not call_recorded.__code__:
            if (known := self._is_users.get(id(code := frame.f_code))) is None:
                known = self._is_users[id(code)] = not code.co_filename.startswith(_LIBRARIES), code
            if known[0]:
                return code.co_filename, frame.f_lineno
            frame = frame.f_back
        return innermost.f_code.co_filename, innermost.f_lineno

    def _requires_grad(self, value: _Value) -> bool:
        is_known = value.requires_grad is not None or not value.may_need_gradient
        if not is_known or not self._gradients_are_known or self.skipped_requires_grad:
            raise Declined("Python asks whether a computed tensor requires a gradient")
        return bool(value.requires_grad)

    def _skip_requires_grad(self, tensor: Tensor) -> Tensor:
        """Only eager checkpointing needs this hook of PEFT's and transformers'."""
        if self.value_of(tensor).requires_grad is not None:
            raise Declined("an input is made to require a gradient")
        self.skipped_requires_grad |= torch.is_grad_enabled()
        return tensor

    # The first call with given types.

    def _fakes_for(self, operands: Sequence[_Value]) -> list[Tensor]:
        keys = [
            (x.type, sum(x.type == y.type for y in operands[:at])) for at, x in enumerate(operands)
        ]
        for key in keys:
            if key not in self._fakes:
                self._fakes[key] = self._symbols.fake(self._types[key[0]])
        return [self._fakes[key] for key in keys]

    def _try(
        self, function: Any, arguments: Tree, mode: Mode, operands: Sequence[_Value]
    ) -> _Outcome:
        name, symbols = _short_name(function), self._symbols
        if name in _REFUSED or function.__name__ in _REFUSED:
            raise Declined(f"the call uses {name}")
        function = _EQUIVALENTS.get(name, function)
        devices = {x.partition(":")[0] for x in tagged(arguments, "device")}
        names_cpu = name == "cpu" or "cpu" in devices or (name == "to" and "cpu" in arguments[1])
        if self._device and self._device.type != "cpu" and (names_cpu or mode.autocast[0]):
            raise Declined("a model that is spread over GPUs asks for the CPU")

        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.no_grad())
            fakes = self._fakes_for(operands)
            versions = [fake._version for fake in fakes]
            args, kwargs = decode(arguments, symbols.leaves | {"tensor": fakes.__getitem__})
            stack.enter_context(symbols.mode)
            stack.enter_context(enable_python_dispatcher())
            if name.startswith("squeeze"):
                stack.enter_context(symbols.env.guarding_on_one())
            result = args[0].shape[0] if name == "__len__" else function(*args, **kwargs)

        written = [at for at, fake in enumerate(fakes) if fake._version != versions[at]]
        for at in written:
            if symbols.type_of(fakes[at]) != symbols.type_of(
                symbols.fake(self._types[operands[at].type])
            ):
                raise Declined(f"{name} changes the shape of a tensor in place")
        tensors: list[tuple[int | None, int, bool]] = []

        def leaf(item: Any) -> Tree:
            if not isinstance(item, Tensor):
                return symbols.encode_scalar(item)
            if item.requires_grad:
                raise Declined("the call makes a tensor that requires a gradient")
            operand = next((at for at, fake in enumerate(fakes) if fake is item), None)
            is_inexact = item.is_floating_point() or item.is_complex()
            is_cut_off = function is Tensor.detach or name == "detach" or name.endswith("_like")
            passes_on = is_inexact and not is_cut_off and (mode.has_gradients or item._is_view())
            tensors.append((operand, self._type_number(symbols.type_of(item)), passes_on))
            return "tensor", len(tensors) - 1

        tree = encode(result, leaf)
        if not tensors and name in _QUESTIONS:
            return _Outcome(None, tree, (), False)
        if (not tensors and name not in _WITHOUT_RESULT) or any(tagged(tree, "size")):
            raise Declined(f"Python reads the result of {name}")
        return _Outcome(self._operation(function, arguments, mode), tree, tensors, bool(written))

    def _operation(self, function: Any, arguments: Tree, mode: Mode) -> Operation:
        if (key := (function, arguments, mode)) not in self._operations:
            if (name := _portable_name(function)) is None:
                self.tape.is_portable, name = False, f"{function} {id(function)}"
            self._operations[key] = Operation(function, name, *key[1:])
        return self._operations[key]


def call_recorded(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Marks where the model's own frames begin."""
    return function(*args, **kwargs)
