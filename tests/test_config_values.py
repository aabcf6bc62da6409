import os
import random

import pytest

from scheduler.config.environment import Environment
from scheduler.config.values import format_duration, matches, parse_duration
from scheduler.errors import NotReady


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("15 min", 900), ("1h30m", 5400), ("1 Hour, 30 Minutes", 5400), ("1.5h", 5400), (" 3D ", 259200)],
)
def test_durations_are_read_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "60", "1h30", "1,5h", "-5m", "0s", "5 months", "1m1h", "1:30", "1e9d", "999y"])
def test_a_duration_that_would_be_a_guess_is_refused(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


def test_any_duration_survives_being_written_and_read():
    rng = random.Random(1)
    for _ in range(2000):
        seconds = rng.randrange(1, 10 ** rng.randrange(1, 13)) / 1000
        assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, abs=1e-6)


def test_any_text_is_a_positive_duration_or_a_clear_refusal():
    rng = random.Random(2)
    pieces = ["1", "30", "0", "9" * 20, ".", ",", " ", "h", "m", "s", "d", "and ", "-", "e", "\u0663", "\n"]
    outcomes = set()
    for _ in range(5000):
        try:
            outcomes.add(parse_duration("".join(rng.choices(pieces, k=rng.randrange(7)))) > 0)
        except ValueError as error:
            outcomes.add("duration" in str(error) and "refused")
    assert outcomes == {True, "refused"}


def test_a_pattern_matches_whole_tool_names():
    assert matches(["memory.*", "git.git_log"], "memory.read")
    assert not matches(["memory.*", "git.git_log"], "git.git_log_all")
    assert not matches(["git.*"], "github.push")


@pytest.fixture
def environment(tmp_path):
    def read(content):
        (tmp_path / ".env").write_bytes(content)
        return Environment.read(tmp_path / "config.toml")

    return read


def test_the_process_environment_wins_over_the_file_and_is_never_changed(environment, monkeypatch):
    monkeypatch.setenv("WB_BOTH", "process")
    monkeypatch.setenv("WB_BLANK", "")
    found = environment(b"WB_BOTH=file\nWB_BLANK=file\nWB_SAVED=file\n")
    assert found.expand("${WB_BOTH} ${WB_BLANK} ${WB_SAVED}") == "process file file"
    assert "WB_SAVED" not in os.environ


def test_env_files_are_read_as_people_save_them(environment):
    found = environment(b'\xef\xbb\xbfexport WB_A = "a b" # why\r\n\r\nWB_B=${WB_A}/pa$$word#1\r\n')
    assert (dict(found.saved), found.mistakes) == ({"WB_A": "a b", "WB_B": "a b/pa$$word#1"}, ())


def test_a_line_that_cannot_be_read_is_named_but_never_quoted(environment):
    found = environment(b"WB_A=1\n\nWB_KEY: hunter2hunter2\nWB_B=2\n")
    assert found.get("WB_B") == "2"
    assert found.mistakes == ("Line 3 cannot be read. Write it as NAME=value, and close any quotes.",)


def test_an_unset_or_blank_variable_names_itself_and_the_file(environment, tmp_path):
    with pytest.raises(NotReady, match=f"WB_KEY=... to {tmp_path}/.env"):
        environment(b"WB_KEY=\n").expand("Bearer ${WB_KEY}")


def test_references_in_pasted_forms_work(environment):
    assert environment(b"WB_A=a").expand("${env:WB_A} ${WB_B:-b} $${WB_A} $WB_A") == "a b ${WB_A} $WB_A"
