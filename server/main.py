"""The `watchbill` command. An assistant waits for `stdio`, so that is handed over before anything heavy is imported."""

import sys


def main() -> int | None:
    match sys.argv[1:]:
        case ["stdio"]:
            return _bridge(None)
        case ["stdio", "--config", path] | ["--config", path, "stdio"]:
            return _bridge(path)
        case ["stdio", option] | [option, "stdio"] if option.startswith("--config="):
            return _bridge(option.removeprefix("--config="))
    from server.cli import app

    app.main()
    return None


def _bridge(option: str | None) -> int:
    from server import bridge, local

    return bridge.run(local.config_path(option))
