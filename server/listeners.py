"""The two places where the daemon listens. Each can be put right while the daemon runs."""

import asyncio
import json
import logging
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import uvicorn
from mcp.server import Server as McpServer
from starlette.types import ASGIApp

from scheduler.config.settings import Server
from server import __version__
from server.assistant.stream import serve_stream
from server.control import Control
from server.local import LINE_LIMIT, DaemonError, encode, socket_path

BACKLOG = 2048
LAST_ANSWERS = 1  # seconds, at a stop, to tell those who wait how their runs have just ended
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Session:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    on_request: Callable[[], None]
    is_bridge: bool = False
    unanswered: set[object] = field(default_factory=set)

    async def receive(self) -> bytes:
        """The next line, or nothing once the client has left."""
        try:
            line = await self.reader.readuntil()
        except (asyncio.IncompleteReadError, OSError):
            return b""
        self.on_request()
        return line

    def send(self, line: bytes) -> None:
        if not self.writer.is_closing():
            self.writer.write(line)


class LocalListener:
    """The owner's socket, for the command line and the stdio bridge."""

    def __init__(self, config: Path, control: Control, assistant: McpServer, on_request: Callable[[], None]) -> None:
        self._config = config
        self._control = control
        self._assistant = assistant
        self._on_request = on_request
        self._server: asyncio.Server | None = None
        self._file: tuple[Path, os.stat_result] | None = None
        self._sessions: dict[asyncio.Task[None], _Session] = {}

    async def listen(self) -> None:
        """Make the socket, or make it again if a cleaner of /tmp has taken it."""
        if self._own_file():
            return
        path = Path(socket_path(self._config))
        try:
            path.unlink(missing_ok=True)
            server = await asyncio.start_unix_server(self._accept, path, limit=LINE_LIMIT, backlog=BACKLOG)
            path.chmod(0o600)
        except OSError as error:
            raise DaemonError(f"Cannot make the socket {path}: {error.strerror}.") from None
        if self._server:
            self._server.close()
        self._server, self._file = server, (path, path.stat())

    def retire(self) -> None:
        """Take no new request. One that arrives now stays unread, and so goes to the next daemon."""
        if path := self._own_file():
            path.unlink()
        if self._server:
            self._server.close()
        for session in self._sessions.values():
            if session.is_bridge and not session.writer.is_closing():
                cast(asyncio.ReadTransport, session.writer.transport).pause_reading()

    async def close(self) -> None:
        self.retire()
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_ANSWERS):
                while any(session.unanswered for session in self._sessions.values()):
                    await asyncio.sleep(0.01)
        for task, session in self._sessions.items():
            session.writer.close()  # first, or the SDK would fail the calls that a bridge can take to the next daemon
            task.cancel()
        await asyncio.gather(*self._sessions, return_exceptions=True)

    def _own_file(self) -> Path | None:
        with suppress(OSError):
            if self._file and os.path.samestat(self._file[0].stat(), self._file[1]):
                return self._file[0]
        return None

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        session = _Session(reader, writer, self._on_request)
        task = asyncio.create_task(self._serve(session))
        self._sessions[task] = session
        task.add_done_callback(self._sessions.pop)

    async def _serve(self, session: _Session) -> None:
        try:
            if not (greeting := await session.receive()):
                return
            session.send(encode({"version": __version__}))
            session.is_bridge = json.loads(greeting)["protocol"] == "mcp"
            if session.is_bridge:
                await serve_stream(self._assistant, session.receive, session.send, session.unanswered)
                return
            while line := await session.receive():
                session.unanswered.add(line)
                session.send(await self._control.answer(line))
                session.unanswered.clear()
        except Exception:
            logger.exception("A local connection failed.")
        finally:
            session.writer.close()


class HttpListener:
    def __init__(self, app: ASGIApp) -> None:
        self.url: str | None = None
        self._listen: str | None = None
        self._server: uvicorn.Server | None = None
        self._config = uvicorn.Config(
            app,
            interface="asgi3",
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,  # it would hold webhook tokens and sign-in links
            proxy_headers=False,
            server_header=False,
            date_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=75,  # longer than a proxy's, or it sends a request on a connection that is closing
            timeout_graceful_shutdown=LAST_ANSWERS,
        )

    async def follow(self, server: Server) -> str | None:
        """Listen where the configuration says, or return why that cannot be done just now."""
        if server.listen == self._listen:
            return None
        if self._listen and self._listen.endswith(f":{server.port}"):  # we would be in our own way
            await self.close()
        family = socket.AF_INET6 if ":" in server.host else socket.AF_INET
        try:
            listener = socket.create_server((server.host, server.port), family=family, backlog=BACKLOG)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such host"
            meanwhile = f"{self.url} stays in use" if self.url else "webhooks, the console and /mcp are off"
            return (
                f"Cannot listen on {server.listen}: {cause}. Until that address is free, or `listen` under [server] "
                f"names another, {meanwhile}. Schedules and stdio go on."
            )
        await self.close()
        if not self._config.loaded:
            self._config.load()
        # Server.serve would take over the signals, and wake ten times a second to look at a flag.
        self._server = uvicorn.Server(self._config)
        self._server.lifespan = self._config.lifespan_class(self._config)
        await self._server.startup([listener])
        host = _LOOPBACK_OF.get(server.host, server.host)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        self._listen = server.listen
        return None

    async def close(self) -> None:
        server, self._server, self._listen, self.url = self._server, None, None, None
        if server:
            await server.shutdown()
