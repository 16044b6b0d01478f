"""The life of a server. Its event loop has a thread, which leaves the main one to load a model."""

import asyncio
import logging
import socket
import threading
from collections.abc import Coroutine, Sequence
from typing import TYPE_CHECKING, Any

from aiohttp import web

from partita.errors import Error
from partita.serving.api import Api, Settings
from partita.serving.guards import is_loopback
from partita.serving.jobs import JobMaker

if TYPE_CHECKING:
    from partita.engine import Engine

STALLED_CLIENT_SECONDS = 60
_BACKLOG = 1024


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError, TypeError) as error:
        raise Error(f"cannot listen on {host} port {port}: {error}") from None
    # Connections inherit it. A client that stops reading would keep its place for ever.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALLED_CLIENT_SECONDS * 1000)
    return listener


class Server:
    """Listens at once, and answers 503 until it is offered a model."""

    def __init__(self, host: str, port: int, settings: Settings) -> None:
        self._listener = _listen(host, port)
        address, port = self._listener.getsockname()[:2]
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        self.is_local = is_loopback(address)
        self._api = Api(settings, self.is_local)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start())

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def offer(self, engine: "Engine", jobs: JobMaker, names: Sequence[str]) -> None:
        """Clients may use any of the names, and are told the first."""
        self._run(self._api.offer(engine, jobs, names))

    def drain(self) -> None:
        """Refuses new requests, and returns when the others have been answered."""
        self._run(self._api.drain())

    def close(self) -> None:
        """Cuts off whatever is still running."""
        self._run(self._runner.cleanup())
        self._api.close()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self) -> None:
        # aiohttp would log the bytes of malformed requests.
        silent = logging.Logger("partita.http", level=logging.CRITICAL)
        self._runner = web.AppRunner(
            self._api.application,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=silent,
            shutdown_timeout=0.5,
        )
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener, backlog=_BACKLOG).start()
