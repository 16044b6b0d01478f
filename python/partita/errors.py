"""What Partita raises and warns."""

import dis
import warnings


class Error(RuntimeError):
    """A model, an argument or the machine is not fit for what was asked."""

    __module__ = "partita"


class CannotCompile(Error):
    """The model is valid, but has an operator, a graph break or a size that Partita lacks."""


class BadOption(Error):
    """The compiler has no such option, or the option no such value."""


class BadRequest(Error):
    """An engine's request has a token or a setting that cannot be."""


class TooLong(BadRequest):
    """A request can never fit in its engine's context."""


class QueueFull(Error):
    """As many requests are waiting as the engine allows."""


# What PyTorch raises over an input that does not fit. Each stays catchable as itself.
_RESTATED: dict[type, type] = {
    kind: type(kind.__name__, (Error, kind), {"__module__": "partita"})
    for kind in (ValueError, TypeError, IndexError)
}
_RESTATED[RuntimeError] = Error


def restated(error: Exception) -> Exception | None:
    kind = _RESTATED.get(type(error))
    return kind(*error.args) if kind and not is_the_models_own(error) else None


def is_the_models_own(error: BaseException) -> bool:
    """Whether it comes from a `raise` outside PyTorch and Partita."""
    traceback = error.__traceback__
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    if traceback is None:
        return False
    frame = traceback.tb_frame
    is_raise = frame.f_code.co_code[traceback.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return is_raise and package not in ("torch", "partita")


def warn(message: str) -> None:
    warnings.warn(f"partita: {message}", stacklevel=2)
