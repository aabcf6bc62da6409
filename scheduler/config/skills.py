"""Reads a skill: a folder that holds a SKILL.md."""

import re

from scheduler.config.automation import Skill
from scheduler.config.files import Files

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
# Not a YAML parser, which would refuse the many descriptions that have a colon in them.
_ENTRY = re.compile(r"^(name|description):[ \t]*(?:[>|][+-]?[ \t]*$)?(.*(?:\n+[ \t]+\S.*)*)", re.MULTILINE)


def read_skill(files: Files, written: str) -> Skill:
    path = files.locate(written)
    folder = path.parent if path.name == "SKILL.md" else path
    text = files.text(folder / "SKILL.md")
    front = _FRONT_MATTER.match(text)
    keys = {key: _plain(value) for key, value in _ENTRY.findall(front[1] if front else "")}
    instructions = text[front.end() if front else 0 :].strip()
    if not instructions:
        raise ValueError(f"{folder / 'SKILL.md'} holds no instructions. Write them below its front matter.")
    return Skill(
        name=keys.get("name") or folder.name, description=keys.get("description", ""), instructions=instructions
    )


def _plain(value: str) -> str:
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", " ".join(value.split()))
