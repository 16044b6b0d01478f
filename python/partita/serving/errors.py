"""What a client is told when its request fails, and what the operator is."""

import contextlib
import os
from typing import Any

from partita.errors import Error

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def log(message: str) -> None:
    """Never give it a user's text. A log that nobody reads any more does not end the server."""
    with contextlib.suppress(OSError):
        os.write(2, f"partita: {message}\n".encode(errors="replace"))


class ApiError(Error):
    def __init__(
        self, message: str, param: str | None = None, *, status: int = 400, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.param, self.status, self.code = param, status, code

    def body(self) -> dict[str, Any]:
        """In the shape of OpenAI's errors."""
        usual = "invalid_request_error" if self.status < 500 else "server_error"
        kind = _TYPES.get(self.status, usual)
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        }
