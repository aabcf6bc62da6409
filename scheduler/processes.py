"""Child processes that cannot outlive their purpose or the daemon. Each leads a process group known to the reaper."""

import asyncio
import errno
import itertools
import logging
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from scheduler import reaper
from scheduler.errors import NotReady
from scheduler.host import minimal_environment
from scheduler.pipes import Reader, Writer
from scheduler.reaper import MARK, signal_group

log = logging.getLogger(__name__)

_PYTHON = (sys.executable, "-I", "-S")
_GRACE_SECONDS = 1.0  # between SIGTERM and SIGKILL: enough to remove a lock file, and a cancel still takes under 2 s
_DYING_SECONDS = 0.25  # bounded, since a process that is stuck in the kernel may never die
_RESTART_SECONDS = 1.0
_SHIM_CHECK_SECONDS = 0.25
_YOUNG_SECONDS = 1.0
_FEW_PIDS = 256


@dataclass(frozen=True, slots=True, eq=False)
class Child:
    pid: int
    mark: str
    started: float
    exited: asyncio.Future[int]  # its status; minus the signal's number if one ended it
    stdin: Writer
    outputs: tuple[Reader, Reader]


class Processes:
    def __init__(self, lock: int | None) -> None:
        self._mark = f"{os.urandom(8).hex()}:"
        self._serials = itertools.count()
        self._environment = minimal_environment()
        self._groups: set[int] = set()
        self._reaper = _Reaper(self._mark, lock, self._groups)
        self._registries: dict[Path, Reader] = {}
        self._adoptions: set[asyncio.Task[None]] = set()

    @classmethod
    @asynccontextmanager
    async def open(cls, lock: int | None) -> AsyncIterator[Self]:
        """`lock` is the data folder's locked file. The reaper holds it too, until the last child is dead."""
        processes = cls(lock)
        try:
            yield processes
        finally:
            for registry in processes._registries.values():
                registry.close()
            for adoption in processes._adoptions:
                adoption.cancel()
            await processes._reaper.close()

    def spawn(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None,
        env: Mapping[str, str],
        stdout: Callable[[bytes], None],
        stderr: Callable[[bytes], None],
    ) -> Child:
        """Start a program with the minimal environment plus `env`. The caller must `end` it, even once it exits."""
        mark = f"{self._mark}{next(self._serials)}."
        theirs: list[int] = []
        ours: list[int] = []
        try:
            for reader, writer in ((theirs, ours), (ours, theirs), (ours, theirs)):
                ends = os.pipe()
                reader.append(ends[0])
                writer.append(ends[1])
            self._reaper.tell(b"?\n")
            process = subprocess.Popen(
                argv,
                stdin=theirs[0],
                stdout=theirs[1],
                stderr=theirs[2],
                cwd=cwd,
                env={**self._environment, **env, MARK: mark},
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            for fd in ours:
                os.close(fd)
            raise NotReady(_why_not_started(error, argv[0], cwd)) from error
        finally:
            for fd in theirs:
                os.close(fd)
        self._register(process.pid)
        outputs = Reader(ours[1], stdout), Reader(ours[2], stderr)
        return Child(process.pid, mark, time.monotonic(), _exit_of(process), Writer(ours[0]), outputs)

    async def end(self, child: Child) -> None:
        """End the child and all that it started, and deliver the last of its output."""
        child.stdin.close()
        try:
            if not child.exited.done():
                signal_group(child.pid, signal.SIGTERM)
                await _while(lambda: self._reaches(child.pid, 0, child.started), _GRACE_SECONDS)
        finally:
            try:
                await self._kill(child.pid, child.mark, child.started)
            finally:
                for output in child.outputs:
                    output.close()

    def shim(self, program: str, folder: Path) -> Path:
        """An executable in `folder` that runs `program` (an absolute path) in a group that ends with the daemon.

        It is for a library that starts the program by itself and hides the pid.
        """
        registry = folder / "groups"
        if registry not in self._registries:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            registry.unlink(missing_ok=True)
            os.mkfifo(registry, 0o600)
            # Open for writing too, so that it does not read as ended between two shims.
            self._registries[registry] = Reader(os.open(registry, os.O_RDWR), self._adopt)
        command = shlex.join((*_PYTHON, str(Path(__file__).with_name("shim.py")), str(registry), program))
        draft = folder / "draft"
        draft.write_text(f'#!/bin/sh\nexport {MARK}={self._mark}shim$$.\nexec {command} "$@"\n', encoding="utf-8")
        draft.chmod(0o700)
        return draft.replace(folder / Path(program).name)

    def _adopt(self, pids: bytes) -> None:
        for pid in map(int, pids.split()):
            self._register(pid)
            adoption = asyncio.create_task(self._outlast(pid))
            self._adoptions.add(adoption)
            adoption.add_done_callback(self._adoptions.discard)

    async def _outlast(self, pid: int) -> None:
        # The library collects this process, so all that can be seen from here is that it has gone.
        with suppress(ProcessLookupError):
            while os.getpgid(pid) == pid:
                await asyncio.sleep(_SHIM_CHECK_SECONDS)
        await self._kill(pid, f"{self._mark}shim{pid}.", started=0.0)

    def _register(self, group: int) -> None:
        self._groups.add(group)
        self._reaper.tell(b"+%d\n" % group)

    async def _kill(self, group: int, mark: str, started: float) -> None:
        def any_left() -> bool:
            members = self._reaches(group, signal.SIGKILL, started)
            return (reaper.HAS_PROC and reaper.kill_marked(mark, self._suspects(group, started))) or members

        try:
            await _while(any_left, _DYING_SECONDS)
        finally:
            self._groups.discard(group)
            self._reaper.tell(b"-%d\n" % group)

    def _reaches(self, group: int, number: int, started: float) -> bool:
        """Signal the group, and tell whether any of it still lives."""
        if not signal_group(group, number):
            return False
        return not reaper.HAS_PROC or any(
            reaper.lives_in(group, pid) for pid in (group, *self._suspects(group, started))
        )

    def _suspects(self, pid: int, started: float) -> Iterable[int]:
        """The processes that may descend from `pid`.

        Linux hands out pids in order, so after a short command only the few since its own need a look, often none.
        """
        newest = int((reaper.read_proc("loadavg") or b"0").split()[-1])
        young = time.monotonic() - started < _YOUNG_SECONDS and 0 <= newest - pid < _FEW_PIDS
        pids = range(pid + 1, newest + 1) if young else reaper.every_pid()
        return (other for other in pids if other not in self._groups)


class _Reaper:
    """The daemon's side of the reaper: keeps one running, and keeps it told."""

    def __init__(self, mark: str, lock: int | None, groups: set[int]) -> None:
        self._mark = mark
        self._lock = lock
        self._groups = groups
        self._start()
        self._keeper = asyncio.create_task(self._keep())

    def tell(self, line: bytes) -> None:
        if self._pipe is None:
            return
        try:
            os.write(self._pipe, line)
        except OSError:
            self._process.kill()  # dead or stuck; its successor is told everything

    async def close(self) -> None:
        self._keeper.cancel()
        self._hang_up()
        await asyncio.wait([self._keeper])
        await asyncio.shield(self._exited)

    def _start(self) -> None:
        theirs, ours = os.pipe()
        try:
            os.set_blocking(ours, False)
            os.write(ours, b"".join(b"+%d\n" % group for group in self._groups))
            self._process = subprocess.Popen(
                (*_PYTHON, reaper.__file__, self._mark),
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                cwd="/",
                env=minimal_environment(),
                pass_fds=() if self._lock is None else (self._lock,),
                start_new_session=True,
            )
        except OSError:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        self._pipe: int | None = ours
        self._exited = _exit_of(self._process)

    def _hang_up(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None

    async def _keep(self) -> None:
        while True:
            status = await asyncio.shield(self._exited)
            log.warning("The process that cleans up after a crash ended with status %d. Starting another.", status)
            self._hang_up()
            try:
                self._start()
            except OSError as error:
                log.error("The process that cleans up after a crash could not start: %s", error)
            await asyncio.sleep(_RESTART_SECONDS)


def _exit_of(process: subprocess.Popen[bytes]) -> asyncio.Future[int]:
    """Collects the process when it exits, whether or not anybody still waits for that."""
    loop = asyncio.get_running_loop()
    exited: asyncio.Future[int] = loop.create_future()

    def collect() -> None:
        status = process.wait()
        if not exited.done():
            exited.set_result(status)

    def on_readable(fd: int) -> None:
        loop.remove_reader(fd)
        os.close(fd)
        collect()

    def wait_in_thread() -> None:
        process.wait()
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(collect)

    if (fd := _pidfd(process.pid)) is None:
        threading.Thread(target=wait_in_thread, daemon=True).start()
    else:
        loop.add_reader(fd, on_readable, fd)
    return exited


def _pidfd(pid: int) -> int | None:
    """None on macOS, and where an old kernel or a sandbox refuses."""
    if sys.platform == "linux":
        with suppress(AttributeError, OSError):
            return os.pidfd_open(pid)
    return None


async def _while(condition: Callable[[], bool], seconds: float) -> None:
    """No event announces the end of processes that are not our own children."""
    deadline = time.monotonic() + seconds
    pause = 0.001
    while condition() and time.monotonic() < deadline:
        await asyncio.sleep(pause)
        pause = min(pause * 2, 0.03)


def _why_not_started(error: OSError | ValueError, program: str, cwd: str | None) -> str:
    if isinstance(error, ValueError):
        return f"'{program}' cannot be started: {error}. Check its arguments and `env`."
    if cwd is not None and error.filename == cwd != program:
        return f"The folder {cwd} cannot be entered: {error.strerror}. Create it, or correct `cwd`."
    if isinstance(error, FileNotFoundError):
        return f"The program '{program}' was not found. Install it, or give its full path."
    if isinstance(error, PermissionError):
        return f"'{program}' may not be run. Make it executable (chmod +x), or name its interpreter first."
    cure = " If it is a script, begin it with a line such as #!/bin/sh." if error.errno == errno.ENOEXEC else ""
    return f"'{program}' cannot be started: {error.strerror}.{cure}"
