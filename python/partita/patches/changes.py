"""The ways in which a patch changes a library. Each can be probed, made and undone."""

import contextlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from torch._C import DispatchKey
from torch._ops import OpOverload

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Missing(Exception):
    """Names something that a library lacks."""


def find(name: str) -> Any:
    """The object behind a name such as "torch.nn:Module.forward"."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise Missing(name.replace(":", ".")) from error


class Change(Protocol):
    def probe(self) -> None:
        """Raises Missing unless the change can be made. It changes nothing."""

    def made(self) -> contextlib.AbstractContextManager[object]: ...


@contextlib.contextmanager
def _assigned(owner: Any, name: str, value: Any) -> Iterator[None]:
    own = dict(vars(owner))
    setattr(owner, name, value)
    try:
        yield
    finally:
        if name in own:
            setattr(owner, name, own[name])
        else:
            delattr(owner, name)


def _positional_count(function: Callable[..., Any]) -> tuple[int, bool]:
    """How many positional parameters it names, and whether it takes any more."""
    function = function.__func__ if isinstance(function, staticmethod) else function
    kinds = [x.kind for x in inspect.signature(function, follow_wrapped=False).parameters.values()]
    return sum(kind in _POSITIONAL for kind in kinds), inspect.Parameter.VAR_POSITIONAL in kinds


@dataclass(frozen=True)
class Replace:
    """Replaces an attribute of a module or a class by what `adapt` makes of it."""

    target: str
    adapt: Callable[[Any], Any]

    def probe(self) -> None:
        original = find(self.target)
        if inspect.isfunction(function := inspect.unwrap(original)):
            theirs, they_take_more = _positional_count(function)
            ours, we_take_more = _positional_count(self.adapt(original))
            if (theirs < ours and not they_take_more) or (theirs > ours and not we_take_more):
                name = self.target.replace(":", ".")
                raise Missing(f"{name} with {ours} positional parameters, where it has {theirs}")

    @property
    def place(self) -> tuple[Any, str]:
        """The module or the class, and the attribute's name."""
        module, _, path = self.target.partition(":")
        owner, _, name = path.rpartition(".")
        return find(f"{module}:{owner}"), name

    def made(self) -> contextlib.AbstractContextManager[object]:
        return _assigned(*self.place, self.adapt(find(self.target)))


@dataclass(frozen=True)
class ReplaceCopies:
    """As `Replace`, for names of which any imported module of a package may have its own copy."""

    package: str
    names: Collection[str]
    adapt: Callable[[str, Any], Any]

    def probe(self) -> None:
        find(self.package)

    @contextlib.contextmanager
    def made(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for path, module in sys.modules.copy().items():
                own = vars(module) if path.startswith(f"{self.package}.") else {}
                for name in own.keys() & self.names:
                    undo.enter_context(_assigned(module, name, self.adapt(name, own[name])))
            yield


@dataclass(frozen=True)
class Add:
    """Adds what `make` returns to a dict, under a key that it may or may not have."""

    target: str
    key: str
    make: Callable[[], Any]

    def probe(self) -> None:
        find(self.target)

    @contextlib.contextmanager
    def made(self) -> Iterator[None]:
        table = find(self.target)
        before = {self.key: table[self.key]} if self.key in table else {}
        table[self.key] = self.make()
        try:
            yield
        finally:
            del table[self.key]
            table.update(before)


@dataclass(frozen=True)
class Switch:
    """Sets some of PyTorch's own settings."""

    target: str
    values: Mapping[str, Any]
    unless_chosen: bool = False
    """Whether to leave them all alone once the user has changed one."""

    def probe(self) -> None:
        for name in self.values:
            find(f"{self.target}:{name}")
        find(f"{self.target}:_config")

    def made(self) -> contextlib.AbstractContextManager[object]:
        config = find(f"{self.target}:")
        changed = (getattr(config, name) != config._config[name].default for name in self.values)
        if self.unless_chosen and any(changed):
            return contextlib.nullcontext()
        context: contextlib.AbstractContextManager[object] = config.patch(dict(self.values))
        return context


@dataclass(frozen=True)
class Kernel:
    """Replaces an operator's kernels in the Python dispatcher, which only tracing turns on.

    The composite kernel runs between autocast and autograd.
    """

    operator: str | OpOverload
    function: Callable[..., Any]
    keys: tuple[DispatchKey, ...] = (DispatchKey.CompositeImplicitAutograd,)

    def _overload(self) -> Any:
        if isinstance(self.operator, str):
            return find(f"torch:ops.{self.operator}")
        return self.operator

    def probe(self) -> None:
        for table in ("py_kernels", "_dispatch_cache"):
            if not hasattr(self._overload(), table):
                raise Missing(f"torch.ops.{self.operator}.{table}")

    @contextlib.contextmanager
    def made(self) -> Iterator[None]:
        operator = self._overload()
        kernels = operator.py_kernels | dict.fromkeys(self.keys, self.function)
        try:
            with _assigned(operator, "py_kernels", kernels):
                operator._dispatch_cache.clear()
                yield
        finally:
            operator._dispatch_cache.clear()


@dataclass(frozen=True)
class Uses:
    """Changes nothing: it names something else on which the patch relies."""

    target: str

    def probe(self) -> None:
        find(self.target)

    def made(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()
