"""`watchbill login`: a person signs in once, with a browser, and the daemon keeps the sign-in fresh."""

from pathlib import Path
from typing import Annotated

import typer

from server.cli.options import configuration
from server.cli.output import fail, say


def login(name: Annotated[str, typer.Argument(help="`chatgpt`, or a name under [connectors].")]) -> None:
    """Sign in to a ChatGPT plan, or to a remote connector."""
    from scheduler.config.values import nearest

    loaded, settings = configuration()
    data_dir = Path(settings.server.data_dir)
    if name in settings.connectors:
        from server.cli.connector_login import sign_in

        sign_in(name, settings.connectors[name], loaded.environment, data_dir)
    elif name.lower() in ("chatgpt", "openai-chatgpt"):
        _sign_in_to_chatgpt(data_dir)
    elif name.lower() in ("claude", "claude-agent"):
        fail("Watchbill never handles a Claude sign-in. Run `claude auth login`; claude-agent models then use it.")
    else:
        # A connector that is written wrongly is not among the settings, and its problem is the real answer.
        problems = [str(problem) for problem in loaded.problems if f"{problem.key}.".startswith(f"connectors.{name}.")]
        choices = ["chatgpt", *settings.connectors]
        unknown = f"There is no '{name}' to sign in to.{nearest(name, choices)} Choose from: {', '.join(choices)}."
        fail("\n".join(problems) or unknown)


def _sign_in_to_chatgpt(data_dir: Path) -> None:
    import asyncio
    import webbrowser
    from threading import Thread

    from scheduler.agent.chatgpt import sign_in

    def show(url: str, port: int) -> None:
        say(f"Sign in to ChatGPT on this page:\n\n{url}\n")
        say(f"If your browser is on another machine, first run there: ssh -L {port}:127.0.0.1:{port} THIS-MACHINE")
        # Some browsers do not return until they are closed.
        Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    asyncio.run(sign_in(data_dir, show))
    say('Signed in. To use your plan, set model = "openai-chatgpt:NAME". Watchbill renews this sign-in by itself.')
