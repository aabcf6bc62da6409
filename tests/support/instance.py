"""One installation of Watchbill in a folder of its own, used from outside as a person or an assistant would."""

import json
import os
import re
import secrets
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from server.local import Client, DaemonError, socket_path
from tests.support.waiting import PATIENCE, alive, until

ROOT = Path(__file__).parents[2]
PROGRAM = str(Path(sys.executable).with_name("watchbill"))
UNFINISHED = ("queued", "running")


def save_config(path, text, server=""):
    """Replace the file in one step. It listens on a free port unless it says otherwise."""
    text = re.sub(r"^ *\[server\]$", f"[server]\n{server}", text, flags=re.M) if server else text
    if "[server]" not in text:
        text = f"[server]\n{server}\n{text}"
    if not re.search(r"^ *listen *=", text, re.M):
        text = text.replace("[server]", '[server]\nlisten = "127.0.0.1:0"', 1)
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(path)


class Watchbill:
    until = staticmethod(until)

    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.home.mkdir()
        self.config = folder / "config.toml"
        self.data_dir = folder / "config.state"
        self.environment = {
            "PATH": f"{Path(PROGRAM).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "WATCHBILL_CONFIG": str(self.config),
        }
        self.process = None  # the latest `serve`
        self._children = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for child in self._children:
            with child:
                child.kill()
        self.kill()
        Path(socket_path(self.config)).unlink(missing_ok=True)

    def configure(self, text, server="", env=None):
        """Write the file, with the lines `server` under [server] and `env` in .env. A daemon follows in a moment."""
        if env is not None:
            (self.folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in env.items()))
        save_config(self.config, text, server)
        return self

    def spawn(self, *arguments, env=None, **options):
        """Start a command without waiting for it. It is ended with the test."""
        environment = self.environment | (env or {})
        child = subprocess.Popen([PROGRAM, *map(str, arguments)], env=environment, cwd=self.home, **options)
        self._children.append(child)
        return child

    def start(self, env=None):
        """Run `serve`, and return once it is ready."""
        printed = self.folder / "serve.out"
        with printed.open("w") as output:
            self.process = self.spawn("serve", env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        until(lambda: self.process.poll() is not None or "Watchbill is serving" in printed.read_text())
        assert self.process.poll() is None, printed.read_text()
        return self

    def cli(self, *arguments, status=0, stdin="", env=None):
        """Run a command to its end, and check its exit status unless `status` is None."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        child = self.spawn(*arguments, env=env, encoding="utf-8", **pipes)
        stdout, stderr = child.communicate(stdin, timeout=PATIENCE)
        assert status in (None, child.returncode), f"{arguments} exited with {child.returncode}:\n{stdout}{stderr}"
        return subprocess.CompletedProcess(arguments, child.returncode, stdout, stderr)

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def call(self, method, /, **arguments):
        """Call a service of the running daemon, which is far quicker than a command."""
        with Client(self.config, start=False) as client:
            return client.call(method, **arguments)

    def run(self, name, **arguments):
        """Run an automation until it ends or needs a person, and return the run with its steps."""
        return self.wait(self.call("runs.start", name=name, **arguments))

    def wait(self, run_id):
        until(lambda: self.call("runs.get", run_id=run_id, wait_seconds=5)["status"] not in UNFINISHED)
        return self.call("runs.get", run_id=run_id, steps=True)

    @property
    def pid(self):
        """Of the daemon, however it was started; None if there is none."""
        with suppress(DaemonError):
            return self.call("daemon.status")["pid"]

    @property
    def url(self):
        return self.call("daemon.status")["url"]

    @property
    def log(self):
        log = self.data_dir / "daemon.log"
        return log.read_text() if log.exists() else ""

    def kill(self, how=signal.SIGKILL):
        """Signal the daemon, and wait until it is gone."""
        if pid := self.pid:
            os.kill(pid, how)
            until(lambda: not alive(pid))

    def stop(self):
        self.kill(signal.SIGTERM)

    def key(self, agents=None):
        return self.call("access.create_key", name=f"key-{secrets.token_hex(4)}", agents=agents)["key"]

    def stdio(self, **options):
        """The official Python client, through `watchbill stdio`. Use it with `async with`."""
        import mcp

        program = mcp.StdioServerParameters(command=PROGRAM, args=["stdio"], env=self.environment, cwd=self.home)
        return mcp.Client(mcp.stdio_client(program, errlog=sys.__stderr__), **options)

    @asynccontextmanager
    async def http(self, key=None, **options):
        """The official Python client, at /mcp, with a new key unless one is given."""
        import httpx2
        import mcp
        from mcp.client.streamable_http import streamable_http_client

        headers = {"Authorization": f"Bearer {key or self.key()}"}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http,
            mcp.Client(streamable_http_client(f"{self.url}/mcp", http_client=http), **options) as client,
        ):
            yield client
