"""`watchbill connect`: add Watchbill to an assistant's own configuration, and change nothing else there."""

import json
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from server.cli.options import Json, config_file, own_command
from server.cli.output import bold, fail, print_json, say, short_path

Entry = Mapping[str, object]


@dataclass(frozen=True, slots=True)
class Assistant:
    title: str
    folder: str | None  # None is the platform's folder for applications' settings
    file: str
    folder_variable: str | None = None
    section: str = "mcpServers"
    typed: bool = False  # its entries name their transport

    @property
    def path(self) -> Path:
        from platformdirs import user_config_path

        folder = os.environ.get(self.folder_variable or "") or self.folder or user_config_path()
        return Path(folder).expanduser() / self.file


ASSISTANTS = {
    "claude-desktop": Assistant("Claude Desktop", None, "Claude/claude_desktop_config.json"),
    "claude-code": Assistant("Claude Code", "~", ".claude.json", "CLAUDE_CONFIG_DIR", typed=True),
    "codex": Assistant("Codex", "~/.codex", "config.toml", "CODEX_HOME", section="mcp_servers"),
    "cursor": Assistant("Cursor", "~/.cursor", "mcp.json"),
    "vscode": Assistant("VS Code", None, "Code/User/mcp.json", section="servers", typed=True),
}
BY_URL = "claude.ai and ChatGPT connect by URL instead: set public_url under [server], and give them that URL + /mcp."


def connect(
    client: Annotated[str, typer.Argument(metavar="CLIENT", help=", ".join(ASSISTANTS))],
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="What the assistant calls it.")] = "watchbill",
    print_only: Annotated[bool, typer.Option("--print", help="Print the entry, and write nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Add Watchbill to an assistant on this machine. Everything else in its settings is kept."""
    if (assistant := ASSISTANTS.get(client.lower().replace("_", "-"))) is None:
        fail(f"There is no client '{client}'. Choose one of {', '.join(ASSISTANTS)}.\n{BY_URL}")
    program, *arguments = own_command("stdio")
    entry = {**({"type": "stdio"} if assistant.typed else {}), "command": program, "args": arguments}
    changed = not print_only and _install(assistant, name, entry)
    if as_json:
        print_json({"file": str(assistant.path), "name": name, "entry": entry, "changed": changed})
    elif print_only:
        say(f"Add this to {short_path(assistant.path)}:", err=True)
        say(_with_entry(assistant, "", name, entry).rstrip())
    elif changed:
        say("Added ", bold(name), f" to {short_path(assistant.path)}")
        say(f'Restart {assistant.title}, then ask it: "Which Watchbill agents do I have?"')
    else:
        say(f"{assistant.title} is connected already, in {short_path(assistant.path)}")


def _install(assistant: Assistant, name: str, entry: Entry) -> bool:
    from scheduler.config.editing import replace_file

    if not config_file().is_file():
        fail(f"{config_file()} does not exist. Run `watchbill init` first.")
    path = assistant.path.resolve()
    old = path.read_bytes() if path.exists() else b""
    try:
        before = old.decode("utf-8-sig")
        after = _with_entry(assistant, before, name, entry)
    except ValueError as error:
        fail(f"{path} was left as it is: {error}\nMend it, or add the entry by hand; --print shows it.")
    if after == before:
        return False
    if not old:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
    # Half of a surrogate pair goes back as the JSON escape that it was read from.
    replace_file(path, old, after.encode(errors="backslashreplace"))
    return True


def _with_entry(assistant: Assistant, text: str, name: str, entry: Entry) -> str:
    """Raises ValueError for a text that cannot take it."""
    is_toml = assistant.file.endswith(".toml")
    document = tomllib.loads(text) if is_toml else json.loads(text.strip() or "{}")
    present = document
    for key in (assistant.section, name):
        present = present.setdefault(key, {}) if isinstance(present, dict) else None
    if not isinstance(present, dict):
        raise ValueError(f"{assistant.section}.{name} cannot be added, since something else stands in its place.")
    if "url" in present:
        raise ValueError(f"it has a remote server named '{name}'. Choose another name with --name.")
    if entry.items() <= present.items():
        return text
    present.update(entry)
    if not is_toml:
        return json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    edited = _edit_toml(text, assistant.section, name, entry)
    if tomllib.loads(edited) != document:
        raise ValueError("its layout keeps it from being edited safely.")
    return edited


def _edit_toml(text: str, section: str, name: str, entry: Entry) -> str:
    import tomlkit
    from tomlkit.items import InlineTable

    document = tomlkit.parse(text)
    servers = document.get(section, {})
    if name in servers:
        servers[name].update(entry)
    elif isinstance(servers, InlineTable):
        servers[name] = entry
    else:
        # At the very end, the new header cannot come between other keys and their table.
        return text + ("\n" if text else "") + tomlkit.dumps({section: {name: entry}})
    return tomlkit.dumps(document)
