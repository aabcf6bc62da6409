"""Our ends of a child's pipes, served by the event loop directly: its own transports cost more than a short command."""

import asyncio
import os
from collections.abc import Callable

_CHUNK_BYTES = 1 << 16
_MOST_CHUNKS_IN_A_PIPE = 16


class Reader:
    """Owns `fd`, and hands whatever arrives on it to `receive`, and at its end an empty chunk."""

    def __init__(self, fd: int, receive: Callable[[bytes], None]) -> None:
        self._fd: int | None = fd
        self._receive = receive
        self._loop = asyncio.get_running_loop()
        os.set_blocking(fd, False)
        self._loop.add_reader(fd, self._read)

    def close(self) -> None:
        """Take what the pipe holds now, without waiting for a writer that may never let go of it."""
        for _ in range(_MOST_CHUNKS_IN_A_PIPE):
            if not self._read():
                break
        self._release()

    def _read(self) -> bool:
        if self._fd is None:
            return False
        try:
            chunk = os.read(self._fd, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        if not chunk:
            self._release()
        self._receive(chunk)
        return bool(chunk)

    def _release(self) -> None:
        if self._fd is not None:
            self._loop.remove_reader(self._fd)
            os.close(self._fd)
            self._fd = None


class Writer:
    """Owns `fd`. Writing never blocks, and what a child will not read is dropped."""

    def __init__(self, fd: int) -> None:
        self._fd: int | None = fd
        self._pending = bytearray()
        self._waiting = False
        self._last = False
        self._loop = asyncio.get_running_loop()
        os.set_blocking(fd, False)

    def write(self, data: bytes, *, last: bool = False) -> None:
        if self._fd is not None:
            self._pending += data
            self._last = last
            self._flush(self._fd)

    def close(self) -> None:
        if self._fd is not None:
            self._wait_for_room(self._fd, False)
            os.close(self._fd)
            self._fd = None
            self._pending.clear()

    def _flush(self, fd: int) -> None:
        try:
            if self._pending:
                del self._pending[: os.write(fd, self._pending)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self.close()
            return
        self._wait_for_room(fd, bool(self._pending))
        if self._last and not self._pending:
            self.close()

    def _wait_for_room(self, fd: int, wanted: bool) -> None:
        if wanted and not self._waiting:
            self._loop.add_writer(fd, self._flush, fd)
        elif self._waiting and not wanted:
            self._loop.remove_writer(fd)
        self._waiting = wanted


class Tail:
    """The end of a stream of any length."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._kept = bytearray()
        self._cut = False

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        if len(self._kept) > self._size:
            del self._kept[: -self._size]
            self._cut = True

    def text(self) -> str:
        text = self._kept.decode(errors="replace")
        # The word that was cut goes too: half of a secret would not be recognised and removed later.
        return "... " + "".join(text.split(maxsplit=1)[1:]) if self._cut else text
