"""Finding the daemon of a configuration file, and talking to it over its private socket.

Every start of `stdio` pays for this module's imports, so it keeps to the cheapest of the standard library.

A connection carries lines of JSON. The client opens with the protocol that it wants, "control" or "mcp", and the daemon
answers with its version.
"""

# ruff: noqa: PTH100, PTH103, PTH111, PTH117

import json
import os
import stat
import sys
from _socket import AF_UNIX, socket  # the `socket` module around it would add a seventh to the bridge's start

from server import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Self

LINE_LIMIT = 16 * 1024 * 1024  # holds the longest context, however it is escaped
REQUEST_TOKEN = "watchbill/request"  # the key in `_meta` under which the bridge names each call
GREETING_TIMEOUT = 30.0


class DaemonError(Exception):
    """The daemon cannot be reached or started. The message says why."""


class NotRunning(DaemonError):
    """No daemon serves this configuration file."""


class Refused(Exception):
    """The daemon said no. `kind` names the core's exception, such as "NotFound"."""

    def __init__(self, message: str, kind: str = "Refusal") -> None:
        super().__init__(message)
        self.kind = kind


def config_path(option: "str | os.PathLike[str] | None") -> str:
    """`--config`, then WATCHBILL_CONFIG, then the user's configuration folder. Never the current folder."""
    if sys.platform == "darwin":
        folder = "~/Library/Application Support"
    else:
        folder = xdg if os.path.isabs(xdg := os.environ.get("XDG_CONFIG_HOME", "")) else "~/.config"
    path = option or os.environ.get("WATCHBILL_CONFIG") or f"{folder}/watchbill/config.toml"
    return os.path.abspath(os.path.expanduser(path))


def config_key(config: "str | os.PathLike[str]") -> str:
    """A short name for the file, the same by whatever link it is reached. Plain arithmetic: hashlib is slow to load."""
    return f"{int.from_bytes(os.fsencode(os.path.realpath(config))) % 0x9E3779B97F4A7C15:016x}"


def socket_path(config: "str | os.PathLike[str]") -> str:
    """Under /tmp whatever TMPDIR says, since assistants, services and shells must all arrive at one short path."""
    folder = f"/tmp/watchbill-{os.getuid()}"
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        found = os.lstat(folder)
    except OSError as error:
        raise DaemonError(f"Cannot make {folder}, the folder of Watchbill's socket: {error.strerror}.") from None
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise DaemonError(f"{folder} must be a folder that only you can open. Remove it, and try again.")
    return f"{folder}/{config_key(config)}.sock"


def connect(config: "str | os.PathLike[str]", start: bool) -> socket:
    """A socket to the daemon, which is started first if it is not running and `start` allows it."""
    path = socket_path(config)
    connection = socket(AF_UNIX)
    try:
        connection.connect(path)
    except OSError:
        connection.close()
        if not start:
            raise NotRunning(f"No daemon is running for {config}.") from None
        from server.launch import launch

        return launch(os.fspath(config))
    return connection


def greet(config: "str | os.PathLike[str]", start: bool, protocol: str) -> tuple[socket, str]:
    """A socket that speaks `protocol`, and the daemon's version."""
    for _ in range(2):  # a daemon that was just stopping hangs up; the next attempt starts another
        connection = connect(config, start)
        try:
            connection.settimeout(GREETING_TIMEOUT)
            connection.sendall(encode({"protocol": protocol}))
            greeting = _read_reply(connection)
        except TimeoutError:
            connection.close()
            raise DaemonError(f"The daemon of {config} does not answer. See daemon.log in its data folder.") from None
        except OSError:
            greeting = b""
        if greeting:
            connection.settimeout(None)
            return connection, json.loads(greeting)["version"]
        connection.close()
    raise NotRunning(f"The daemon of {config} has just stopped. Try again.")


def _read_reply(connection: socket) -> bytes:
    """The one line that the daemon owes, or nothing if it hung up first."""
    parts = []
    while part := connection.recv(1 << 18):
        parts.append(part)
        if part.endswith(b"\n"):
            return b"".join(parts)
    return b""


def require_same_version(version: str) -> None:
    if version != __version__:
        raise DaemonError(
            f"The daemon is Watchbill {version}, but this program is {__version__}. Run `watchbill stop`, and restart "
            "any assistant that uses it, so that both are the installed version."
        )


def encode(message: object) -> bytes:
    """One line. Half of a surrogate pair, which a client leaves when it cuts text, becomes "?"."""
    return json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode(errors="replace") + b"\n"


class Client:
    """Calls the daemon's services as its owner. Connects at the first call, and again after the daemon has stopped."""

    def __init__(self, config: "str | os.PathLike[str]", start: bool = True) -> None:
        self._config = config
        self._start = start
        self._connection: socket | None = None
        self._version = __version__

    def call(self, method: str, /, **arguments: object) -> "Any":
        request = encode({"method": method, "arguments": arguments})
        if len(request) > LINE_LIMIT:
            raise Refused(f"The request is larger than the limit of {LINE_LIMIT >> 20} MB.")
        if self._connection is None:
            self._connection, self._version = greet(self._config, self._start, "control")
        if not method.startswith("daemon."):  # any version can be looked at and stopped
            require_same_version(self._version)
        line = b""
        try:
            self._connection.sendall(request)
            line = _read_reply(self._connection)
        except OSError:
            pass
        finally:
            if not line:  # after Ctrl-C too, or the late answer would be taken for the next call's
                self.close()
        if self._connection is None:
            raise DaemonError("The daemon stopped before it answered. What it had accepted goes on at its next start.")
        reply = json.loads(line)
        if "error" in reply:
            raise Refused(reply["error"], reply["kind"])
        return reply["result"]

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    __del__ = close
