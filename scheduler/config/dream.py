"""A project's `dream`: an ordinary scheduled automation that tidies the project's memory."""

from collections.abc import Mapping

PROMPT = """\
Tidy this project's memory, so that the agents who read it next find it short, current and free of repeats.

1. Read it with memory.search before you change anything.
2. Merge entries that say the same thing: remember one that `replaces` them, keeping every fact, date and source.
3. Forget what a later entry has replaced, and what no longer matters. When in doubt, keep it.
4. Where entries contradict each other and neither is clearly newer, keep both and list the contradiction.
5. Remember a new overview, written from what remains. Add nothing that memory does not say.

Make many calls in each turn. Leave people's directives as they are. Finish with what you merged and what you forgot."""


def dream_name(project: str) -> str:
    return f"{project}-dream"


def dream_table(project: str, dream: Mapping[str, object]) -> dict[str, object]:
    """The automation as a person would have written it."""
    return {
        "description": f"Merges and prunes the memory of the project {project}, and rewrites its overview.",
        "prompt": PROMPT,
        "project": project,
        "tools": ["memory.*"],
        "mode": "run_only",
        "model": dream.get("model"),
        "schedule": {key: value for key, value in dream.items() if key != "model"},
    }
