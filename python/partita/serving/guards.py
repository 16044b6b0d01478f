"""Who may ask, and how much."""

import asyncio
import contextlib
import hmac
import ipaddress
from collections.abc import Callable, Iterator

from aiohttp import web

from partita.serving.errors import ApiError

BODY_SECONDS = 60


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def check_key(request: web.Request, key: str) -> None:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    given_bytes, key_bytes = (x.encode(errors="surrogateescape") for x in (given.strip(), key))
    if not hmac.compare_digest(given_bytes, key_bytes) or scheme.lower() != "bearer":
        message = "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'"
        raise ApiError(message, status=401, code="invalid_api_key")


def check_host(request: web.Request) -> None:
    """A web page can point its own name at the loopback address, but not hide that name."""
    with contextlib.suppress(ValueError):
        if is_loopback(request.url.host or ""):
            return
    message = "without an API key, this server answers only to localhost or a loopback address"
    raise ApiError(message, status=403)


def check_origin(request: web.Request) -> None:
    """A browser lets any web page post to any server, but says which page it was."""
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2] != request.host:
        raise ApiError("without an API key, this server answers no other site's page", status=403)


async def read_body(request: web.Request) -> bytes:
    limit = request.client_max_size
    too_large = f"the body is over the limit of {limit} bytes"
    if (request.content_length or 0) > limit:
        raise ApiError(too_large, status=413)
    if request.headers.get("Content-Encoding", "identity") != "identity":
        raise ApiError("a Content-Encoding is not supported")
    try:
        async with asyncio.timeout(BODY_SECONDS):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise ApiError(too_large, status=413) from None
    except web.RequestPayloadError:
        raise ApiError("the body is malformed") from None
    except TimeoutError:
        raise ApiError(f"the body took over {BODY_SECONDS} s to arrive", status=408) from None


class Queue:
    """Bounds the replies that are under way, from a request's first byte to its last token."""

    def __init__(self, length: int) -> None:
        self._length, self.taken = length, 0
        self._vacated = asyncio.Event()

    async def wait_until_empty(self) -> None:
        while self.taken:
            self._vacated.clear()
            await self._vacated.wait()

    @contextlib.contextmanager
    def enter(self) -> Iterator[Callable[[int], None]]:
        """Takes one place, and gives a function that raises that to some number."""
        held = 0

        def hold(places: int) -> None:
            nonlocal held
            if places > self._length:
                message = f"{places} replies are asked for, but the queue holds {self._length}"
                raise ApiError(message, "n")
            if self.taken - held + places > self._length:
                message = f"the queue of {self._length} replies is full; try again later"
                raise ApiError(message, status=429, code="queue_full")
            self.taken, held = self.taken - held + places, places

        try:
            hold(1)
            yield hold
        finally:
            self.taken -= held
            self._vacated.set()
