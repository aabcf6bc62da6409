"""The `watchbill` command.

An assistant waits for `stdio`, and `serve` keeps whatever it has imported for months. In their usual forms, both are
handed over without loading the command line's libraries.
"""

import sys

_DIRECT = ("stdio", "serve")


def main() -> int | None:
    match sys.argv[1:]:
        case [command] if command in _DIRECT:
            return _direct(command, None)
        case [command, "--config", path] | ["--config", path, command] if command in _DIRECT:
            return _direct(command, path)
        case [command, option] if command in _DIRECT and option.startswith("--config="):
            return _direct(command, option.removeprefix("--config="))
    from server.cli import app

    app.main()
    return None


def _direct(command: str, option: str | None) -> int:
    from server.local import config_path

    if command == "stdio":
        from server import bridge

        return bridge.run(config_path(option))
    from pathlib import Path

    from server import daemon

    try:
        return daemon.serve(Path(config_path(option)))
    except KeyboardInterrupt:  # before it was ready to stop in good order
        return 130
