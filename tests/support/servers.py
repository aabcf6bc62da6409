"""Real PostgreSQL and Temporal servers, on free loopback ports, and clusters of Watchbill around them."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.support.instance import ROOT, Watchbill
from tests.support.waiting import until

FOLDERS = [ROOT / ".peers/temporal/bin", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)]
PATH = os.pathsep.join([os.environ["PATH"], *map(str, FOLDERS)])


def program(name):
    return shutil.which(name, path=PATH) or pytest.skip(f"{name} is not installed: .ci/run shows how")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    """Keeps its port and its data over `stop` and `start`."""

    account = None
    farewell = signal.SIGKILL

    def __enter__(self):
        # Not under pytest's folders, which another account cannot enter.
        self.folder = Path(tempfile.mkdtemp(prefix="watchbill-server-"))
        self.port, self.process = free_port(), None
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    def spawn(self, *command):
        with (self.folder / "log").open("a") as log:
            place = {"env": {"HOME": str(self.folder)}, "cwd": self.folder, "user": self.account}
            return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **place)

    def start(self):
        self.process = self.spawn(*self.command())
        until(lambda: self.process.poll() is not None or self.ready())
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def stop(self):
        if self.process:
            self.process.send_signal(self.farewell)
            self.process.wait()


class PostgresServer(Server):
    account = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    farewell = signal.SIGQUIT  # as abrupt as a crash

    def __init__(self, fsync=False):
        self.fsync = fsync

    def prepare(self):
        if self.account:
            shutil.chown(self.folder, self.account)
        options = ["--username=watchbill", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        assert self.spawn(program("initdb"), "data", *options).wait() == 0, (self.folder / "log").read_text()

    def command(self):
        settings = [f"--port={self.port}", "--listen_addresses=127.0.0.1", "--unix_socket_directories="]
        return [program("postgres"), "-D", "data", *settings, f"--fsync={self.fsync}"]

    def ready(self):
        import psycopg

        with suppress(psycopg.OperationalError):
            return self.sql("SELECT 1")

    def url(self, database, port=None):
        return f"postgresql://watchbill:hunter2hunter2@127.0.0.1:{port or self.port}/{database}"

    def sql(self, statement, database="postgres"):
        import psycopg

        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def create_database(self, options=""):
        name = f"test_{secrets.token_hex(4)}"
        self.sql(f"CREATE DATABASE {name} {options}")
        return name


class TemporalServer(Server):
    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def command(self):
        options = f"--headless --ip 127.0.0.1 --port {self.port} --db-filename state.db --log-level error"
        pragmas = "--sqlite-pragma journal_mode=WAL --sqlite-pragma synchronous=OFF"
        return [program("temporal"), "server", "start-dev", *options.split(), *pragmas.split()]

    def ready(self):
        return self.ask("operator", "namespace", "describe", "--namespace", "default").returncode == 0

    def ask(self, *arguments):
        command = [program("temporal"), *arguments, "--address", self.address]
        return subprocess.run(command, env={"HOME": str(self.folder)}, capture_output=True, text=True)


class Cable:
    """A way to a loopback port. While it is unplugged, it carries nothing and refuses nothing."""

    def __init__(self, port):
        self.plugged = threading.Event()
        self.plugged.set()
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.port = self._sockets[0].getsockname()[1]
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.plugged.set()
        for each in self._sockets:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self, port):
        while self._sockets[0].fileno() >= 0:
            with suppress(OSError):
                self._sockets.append(near := self._sockets[0].accept()[0])
                self._sockets.append(far := socket.create_connection(("127.0.0.1", port)))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target):
        with suppress(OSError):
            while (data := source.recv(65536)) and self.plugged.wait():
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


class Cluster(ExitStack):
    """Its members keep their files in one folder, as if each machine had them at the same path."""

    def __init__(self, folder, postgres, temporal):
        super().__init__()
        self.folder, self.postgres, self.temporal = folder, postgres, temporal
        self.database = postgres.create_database()
        self.settings = f'database_url = "${{DATABASE_URL}}"\ntemporal.address = "{temporal.address}"\n'

    def member(self, name, text="", server="", port=None):
        """Configured, and not yet started. It reaches PostgreSQL through `port`, if one is given."""
        (self.folder / name).mkdir()
        member = Watchbill(self.folder / name)
        member.config, member.data_dir = self.folder / f"{name}.toml", self.folder / f"{name}.state"
        url = self.postgres.url(self.database, port)
        member.environment |= {"WATCHBILL_CONFIG": str(member.config), "DATABASE_URL": url}
        return self.enter_context(member.configure(text, self.settings + server))

    def workers(self, runtimes, ports=None, env=None):
        """Start one for each name in `runtimes`, side by side, with that name in $WHO. Returns their processes."""
        started = {}
        for name, served in runtimes.items():
            member = self.member(name, port=(ports or {}).get(name))
            with self.printed(name).open("w") as output:
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                options = [f"--runtime={runtime}" for runtime in served]
                started[name] = member.spawn("worker", *options, env={"WHO": name, **(env or {})}, **streams)
        until(lambda: all(each.poll() or "is working" in self.printed(n).read_text() for n, each in started.items()))
        assert not any(each.poll() for each in started.values()), [self.printed(name).read_text() for name in started]
        return started

    def printed(self, name):
        return self.folder / name / "serve.out"

    def sql(self, statement):
        return self.postgres.sql(statement, self.database)
