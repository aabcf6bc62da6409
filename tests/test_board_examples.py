"""The examples, tried with the command line as their READMEs say."""

import shutil
import subprocess

import pytest

from tests.support.instance import ROOT
from tests.support.model import call, finish
from tests.support.terminal import Terminal


@pytest.fixture(scope="module")
def home(shared_watchbill, model):
    """Both examples in one installation, with the scripted model in place of the real one."""
    folder, texts = shared_watchbill.folder, []
    for name in ("weekly-review", "repo-maintenance"):
        shutil.copytree(ROOT / "examples" / name, folder, dirs_exist_ok=True)
        texts.append((folder / "config.toml").read_text().partition("\n\n[defaults]")[2].partition("\n\n")[2])
    defaults = '[defaults]\nmodel = "example"\n' + model.toml("example")
    return shared_watchbill.configure(defaults + "\n".join(texts), env={"REPOSITORY": folder / "repository"}).start()


@pytest.fixture
def terminal(home):
    return Terminal(home)


@pytest.mark.parametrize("name", ["weekly-review", "repo-maintenance"])
def test_an_example_is_valid_as_it_stands_paused_and_has_a_full_contract(name):
    from scheduler.config.loading import load

    loaded = load(ROOT / "examples" / name / "config.toml")
    assert not loaded.problems
    assert loaded.automations[name].paused
    assert all(text for _, text in loaded.automations[name].contract)


def test_the_weekly_review_lands_in_review_and_a_follow_up_gets_an_answer(home, terminal, model):
    model.script("example", call("knowledge__read", path="launch/brief.md"), finish("done", "The date is at risk."))
    number = terminal.json("run", "weekly-review")["issue"]
    assert "Launch brief: self-service billing" in model.requests("example")[1].results[0]
    assert "Begin with one sentence" in model.requests("example")[0].instructions
    listed = terminal("issue", "list", "--status", "in-review", "--search", "risk", "--since", "1h").stdout
    assert "Launch review 20" in listed

    model.script("example", finish("done", "The provider's approval.\x1b[2J"))
    asked = terminal.json("issue", "comment", number, "-", "--follow-up", stdin="Which first?")
    home.wait(asked["runs"][-1]["run_id"])
    shown = terminal("issue", "show", number).stdout
    for text in ("in_review", "Stop condition:", "Sources: `knowledge.read` (1)", "Which first?", "approval.\\x1b[2J"):
        assert text in shown
    moved = terminal.json("issue", "move", number, "done")
    assert (moved["number"], moved["status"], moved["kind"], len(moved["comments"])) == (number, "done", "task", 4)
    assert "no status 'finished'" in terminal("issue", "move", number, "finished", status=2).stderr


def test_a_missing_launch_brief_blocks_the_issue_and_says_so_whatever_the_model_claims(home, terminal, model):
    model.script("example", call("knowledge__search"), call("knowledge__read", path="launch/brief.md"), finish())
    brief = home.folder / "launch" / "brief.md"
    away = brief.rename(home.folder / "away.md")
    number = terminal.json("run", "weekly-review", status=1)["issue"]
    away.rename(brief)
    issue = terminal.json("issue", "show", number)
    assert issue["status"] == "blocked"
    assert "There is no file 'launch/brief.md'" in issue["comments"][0]["text"]


def test_the_maintenance_check_detects_and_changes_nothing(home, terminal, model):
    repository = home.folder / "repository"
    assert terminal.json("run", "repo-maintenance", status=1)["issue"]

    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=repository, env=home.environment, check=True)

    def contents():
        return {path: path.read_bytes() for path in repository.rglob("*") if path.is_file()}

    repository.mkdir()
    git("init", "--quiet", "--initial-branch", "main")
    git("commit", "--quiet", "--allow-empty", "--message", "Begin")
    clean = terminal.json("run", "repo-maintenance")
    assert (clean["outcome"], clean["issue"], clean["usage"]["steps"]) == ("nothing_found", None, 0)

    (repository / "main.py").write_text("# FIXME: retry\n")
    (repository / "big file.bin").write_bytes(bytes(1_100_000))
    git("add", ".")
    git("commit", "--quiet", "--message", "Add")
    before = contents()
    model.script("example", finish("done", "Two chores."))
    number = terminal.json("run", "repo-maintenance")["issue"]
    survey = "".join(model.requests("example")[0].said)
    assert "main.py:1:# FIXME: retry" in survey
    assert "big file.bin, 1100000 bytes" in survey
    assert (terminal.json("issue", "show", number)["status"], contents()) == ("in_review", before)
