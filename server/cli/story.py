"""A run's flight recorder, told as a story. Runs and steps are the JSON of the daemon's views."""

import json
import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from server.cli.output import Styled, ago, bold, count, dim, dollars, local_time, say, shorten, span, state

Run = Mapping[str, Any]
Step = Mapping[str, Any]

UNSETTLED = ("started", "approved", "waiting")
EXCERPT_LINES, EXCERPT_WIDTH = 4, 160
NOT_MADE = {"proposed": "Only proposed", "denied": "Denied", "blocked": "Blocked", "unknown": "Effect unknown"}


def verdict(run: Run) -> Styled:
    """The one word that says most: the outcome once there is one."""
    return state(run["outcome"] or run["status"])


def took(run: Run) -> str | None:
    if not (run["started_at"] and run["finished_at"]):
        return None
    start, end = (datetime.fromisoformat(run[moment]) for moment in ("started_at", "finished_at"))
    return span((end - start).total_seconds())


def cost(run: Run) -> str | None:
    usage = run["usage"]
    if not usage["steps"]:
        return None
    tokens = f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out"
    return f"{dollars(usage['usd'])} ({count(usage['steps'], 'model turn')}, {tokens})"


@dataclass(slots=True)
class Narrator:
    """Tells steps in order. A call is told in two parts, since its result can come long after it."""

    automation: str
    full: bool = False
    err: bool = False
    _agent: str | None = None

    def begin(self, step: Step) -> None:
        if step["agent"] not in (None, self.automation, self._agent):
            self._agent = step["agent"]
            self._say(bold(f"{self._agent}:"))
        match step["kind"]:
            case "call" if step["agent"] is None:
                command = step["arguments"]["command"]
                lines = (command if isinstance(command, str) else shlex.join(command)).strip().split("\n")
                shown = "\n    ".join(lines) if self.full or len(lines) == 1 else f"{lines[0]} …"
                self._say("  ", bold("$ "), shown)
            case "call":
                arguments = json.dumps(step["arguments"], ensure_ascii=False)
                whole = self.full or step["decision"] in NOT_MADE
                self._say("  ", bold(step["tool"]), " ", arguments if whole else shorten(arguments, EXCERPT_WIDTH))
                if step["rationale"]:
                    self._quote(f"Why: {step['rationale']}", whole=True)
            case "finish":
                self._say("  ", bold("finish"), " ", state(step["outcome"]))
                if self._agent:  # a lone agent's report is the run's output, which follows
                    self._quote(step["text"])
            case "instructions" if not self.full:
                pass
            case kind if (step["text"] or "").strip():
                labels = {"turn": "Said", "message": "Was told", "event": "Note", "filter": "Smart filter"}
                self._say("  ", f"Was given {step['source']}" if step["source"] else labels.get(kind, kind.title()))
                self._quote(step["text"])

    def end(self, step: Step) -> None:
        if step["kind"] == "call":
            effect = "" if step["decision"] == "blocked" else f" ({step['effect']})"
            decider = f", decided by {step['decided_by']}" if step["decided_by"] else ""
            self._say("    ", state(step["decision"]), effect, decider)
            if step["agent"] or self.full:  # what the command printed comes next, as the output or an agent's input
                self._quote(step["result"])

    def _quote(self, text: str | None, whole: bool = False) -> None:
        lines = (text or "").strip().splitlines()
        if not (whole or self.full):
            left_out = [f"… {count(len(lines) - EXCERPT_LINES, 'more line')}"] if len(lines) > EXCERPT_LINES else []
            lines = [shorten(line, EXCERPT_WIDTH) for line in lines[:EXCERPT_LINES]] + left_out
        # The bar keeps a model's words from passing for the record's own.
        for line in lines:
            self._say(dim(f"    │ {line}"))

    def _say(self, *parts: object) -> None:
        say(*parts, err=self.err)


def tell(run: Run, full: bool = False) -> None:
    """The whole run: how it began, each step, its output, and what the record adds up to."""
    headline(run)
    due = f", for {local_time(run['scheduled_for'])}" if run["scheduled_for"] else ""
    starter = f"by {run['started_by']}" if run["trigger"] == "manual" else f"by its trigger ({run['trigger']}{due})"
    say(dim(f"Started {starter} on {local_time(run['created_at'])}"))
    if run["steps"]:
        say()
    narrator = Narrator(run["agent"], full)
    for step in run["steps"] or ():
        narrator.begin(step)
        narrator.end(step)
    if run["output"]:
        say("\n", bold("Output"), "\n", run["output"].rstrip("\n"))
    if facts := _totals(run):
        say()
    for label, text in facts.items():
        say(dim(f"{label}: "), text)
    explain(run)


def _totals(run: Run) -> dict[str, str]:
    totals = {"Sources read": _tally(run["sources"] or {})}
    for decision, label in NOT_MADE.items():
        totals[label] = _tally(Counter(step["tool"] for step in run["steps"] or () if step["decision"] == decision))
    totals |= {"Cost": cost(run) or "", "Issue": f"#{run['issue']}" if run["issue"] else ""}
    return {label: text for label, text in totals.items() if text}


def _tally(calls: Mapping[str, int]) -> str:
    return ", ".join(tool if times == 1 else f"{tool} ({times} times)" for tool, times in calls.items())


def headline(run: Run, err: bool = False) -> None:
    detail = run["reason"] or run["outcome"]
    notes = [None if detail in (run["status"], "done") else detail, run["dry_run"] and "dry run", took(run)]
    aside = f" ({', '.join(filter(None, notes))})" if any(notes) else ""
    say(bold(run["run_id"]), f" {run['agent']}: ", Styled(run["status"], verdict(run).colour), aside, err=err)


def explain(run: Run, err: bool = False) -> None:
    """Why the run stands as it does, and what a person can do about it."""
    if run["approval"]:
        show_approval(run, err)
        say(f"Decide with `watchbill approve {run['run_id']}` or `watchbill deny {run['run_id']}`.", err=err)
    elif run["message"]:
        say(run["message"], err=err)


def show_approval(run: Run, err: bool = False) -> None:
    """The exact call that waits, never shortened."""
    approval = run["approval"]
    deadline = f", expires {ago(approval['expires_at'])}" if approval["expires_at"] else ""
    wish = f" {run['agent']} waits to call "
    say(bold(run["run_id"]), wish, bold(approval["tool"]), f" ({approval['effect']}{deadline})", err=err)
    for line in json.dumps(approval["arguments"], indent=2, ensure_ascii=False).split("\n"):
        say(f"    {line}", err=err)
    if approval["rationale"]:
        say(dim(f"    Why: {' '.join(approval['rationale'].split())}"), err=err)
    if run["dry_run"]:
        say(Styled("    This is a dry run, but approving makes the real call.", "yellow"), err=err)
