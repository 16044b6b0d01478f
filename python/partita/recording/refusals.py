"""Why a recording ends early. These pass through the model's own `except Exception`."""

from collections.abc import Iterable


class Declined(BaseException):
    """The call does something that a recording cannot repeat, and is left to Dynamo."""


class NeedsValues(BaseException):
    """The call cannot be recorded unless these symbols are numbers."""

    def __init__(self, symbols: Iterable[int]) -> None:
        self.symbols = frozenset(symbols)
