"""The `watchbill` command. A command's module is imported only when it is asked for, so that queries start fast."""

import sys
from difflib import get_close_matches
from importlib import import_module
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from scheduler.errors import NotReady, Refusal, Unreachable
from server import __version__
from server.cli.options import ConfigOption
from server.cli.output import FAILED, MISUSED, fail
from server.cli.plain import take_plain_values
from server.local import DaemonError, Refused

if TYPE_CHECKING:
    from typer._click import Command, Context, HelpFormatter

SET_UP, SERVE, AUTOMATIONS, RUNS = "Set up", "Serve", "Automations", "Runs"
WORKSPACE, ACCESS = "Webhooks, board and memory", "Access"

# name: (module, a function or a Typer group in it, help panel)
COMMANDS = {
    "init": ("init", "init", SET_UP),
    "check": ("check", "check", SET_UP),
    "doctor": ("doctor", "doctor", SET_UP),
    "connect": ("connect", "connect", SET_UP),
    "login": ("login", "login", SET_UP),
    "service": ("service", "service", SET_UP),
    "list": ("automations", "list_automations", AUTOMATIONS),
    "pause": ("automations", "pause", AUTOMATIONS),
    "resume": ("automations", "resume", AUTOMATIONS),
    "observe": ("memory", "observe", AUTOMATIONS),
    "preview": ("preview", "preview", AUTOMATIONS),
    "run": ("runs", "run", RUNS),
    "runs": ("runs", "runs", RUNS),
    "show": ("runs", "show", RUNS),
    "cancel": ("runs", "cancel", RUNS),
    "rerun": ("runs", "rerun", RUNS),
    "approve": ("approvals", "approve", RUNS),
    "deny": ("approvals", "deny", RUNS),
    "webhook": ("webhooks", "webhook", WORKSPACE),
    "issue": ("issues", "issue", WORKSPACE),
    "memory": ("memory", "memory", WORKSPACE),
    "brief": ("memory", "brief", WORKSPACE),
    "findings": ("memory", "findings", WORKSPACE),
    "open": ("access", "open_console", ACCESS),
    "key": ("access", "key", ACCESS),
    "invite": ("access", "invite", ACCESS),
    "serve": ("serving", "serve", SERVE),
    "stdio": ("serving", "stdio", SERVE),
    "status": ("serving", "status", SERVE),
    "stop": ("serving", "stop", SERVE),
    "backup": ("backups", "backup", SERVE),
    "restore": ("backups", "restore", SERVE),
    "worker": ("cluster", "worker", SERVE),
    "move-to-postgres": ("cluster", "move_to_postgres", SERVE),
}


class Commands(TyperGroup):
    def parse_args(self, ctx: "Context", args: list[str]) -> list[str]:
        take_plain_values(self, ctx)
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: "Context") -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: "Context", cmd_name: str) -> "Command":
        if cmd_name not in COMMANDS:
            close = get_close_matches(cmd_name, COMMANDS, n=1)
            ctx.fail(f"No such command {cmd_name!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
        module, attribute, _ = COMMANDS[cmd_name]
        target = getattr(import_module(f"server.cli.{module}"), attribute)
        holder = typer.Typer(rich_markup_mode=None)
        if isinstance(target, typer.Typer):
            holder.add_typer(target, name=cmd_name, no_args_is_help=True)
        else:
            holder.command(cmd_name)(target)
        command = typer.main.get_group(holder).commands[cmd_name]
        self._prepare(command, ctx)
        return command

    def format_commands(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        width = max(map(len, COMMANDS))
        for panel, names in groupby(COMMANDS, key=lambda name: COMMANDS[name][2]):
            with formatter.section(panel):
                formatter.write_dl(
                    [(name.ljust(width), self.get_command(ctx, name).get_short_help_str(200)) for name in names]
                )

    def invoke(self, ctx: "Context") -> Any:
        """Whichever command meets a refusal, the person gets its message and no traceback."""
        try:
            return super().invoke(ctx)
        except Refused as error:
            fail(str(error), FAILED if error.kind in ("StoreError", "Unreachable", "InternalError") else MISUSED)
        except (Refusal, NotReady, DaemonError) as error:
            fail(str(error), MISUSED)
        except BrokenPipeError:
            raise
        except (Unreachable, OSError) as error:
            fail(str(error), FAILED)

    def _prepare(self, command: "Command", ctx: "Context") -> None:
        take_plain_values(command, ctx)
        command.params.extend(param for param in self.params if param.name == "config")
        if isinstance(command, TyperGroup):
            for member in command.commands.values():
                self._prepare(member, ctx)


app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"watchbill {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
def watchbill(
    config: ConfigOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A crew of automations for your AI assistant. Begin with `watchbill init`."""


def main() -> None:
    # A run's text must not stop the report, whatever the terminal's encoding.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="watchbill")
