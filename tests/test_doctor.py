"""`watchbill doctor` tries what runs will need, inside the daemon."""

import pytest

from tests.support.model import API_KEY, http_error, say
from tests.support.terminal import Terminal


@pytest.fixture(scope="module")
def cli(shared_watchbill):
    return Terminal(shared_watchbill.configure("").start())


def failures(cli, *arguments, **options):
    return {
        check["name"]: check["problem"]
        for check in cli.json("doctor", *arguments, status=1, **options)["checks"]
        if check["problem"]
    }


def test_a_sound_instance_lists_each_tool_with_its_effect_and_runs_nothing(cli, model, connector):
    model.script("good", say("Yes."))
    cli.watchbill.configure(
        model.toml("good")
        + connector.toml("crm")
        + """effects = { unannotated = "write" }
        [automations.agent]
        prompt = "Look."
        model = "good"
        tools = "crm.*"
        schedule = { cron = "0 9 1 1 *", timezone = "UTC" }
        [automations.touch]
        command = ["touch", "touched"]
        """
    )
    lines = [" ".join(line.split()) for line in cli("doctor").stdout.splitlines()]
    assert {"ok model good", "ok connector crm", "ok 2 automations", "No problem was found."} <= set(lines)
    assert {"read crm.read", "write crm.unannotated", "destructive crm.destroy"} <= set(lines)
    assert any("watchbill service install" in line for line in lines)
    assert len(model.requests("good")) == 1
    assert connector.calls == []
    assert not (cli.watchbill.folder / "touched").exists()


def test_each_failure_is_named_with_its_cure(cli, model, connector):
    model.script("locked", http_error(401, message=f"Wrong key {API_KEY}."))
    cli.watchbill.configure(
        model.toml("locked")
        + model.toml("good")
        + connector.toml("crm")
        + """
        [connectors.gone]
        command = "no-such-connector"
        [automations]
        dependent = { prompt = "Look.", model = "locked", tools = "gone.*" }
        misspelt = { prompt = "Look.", model = "good", tools = "crm.raed" }
        absent = { command = ["no-such-program"] }
        unset = { command = "true", env = { A = "${NOT_SET}" } }
        """
    )
    found = failures(cli)
    assert found.keys() == {"locked", "gone", "dependent", "misspelt", "absent", "unset"}
    assert "api_key" in found["locked"]
    assert API_KEY not in found["locked"]
    assert "no-such-connector" in found["gone"]
    assert found["dependent"] == "It needs the model locked and the connector gone."
    assert "Did you mean 'crm.read'?" in found["misspelt"]
    assert "no-such-program" in found["absent"]
    assert "NOT_SET" in found["unset"]


def test_a_key_that_only_this_shell_has_does_not_count(cli, model):
    cli.watchbill.configure(model.toml("good", api_key='"${SHELL_KEY}"'))
    assert str(cli.watchbill.folder / ".env") in failures(cli, env={"SHELL_KEY": API_KEY})["good"]


def test_a_mistake_in_the_file_fails_the_examination(cli):
    cli.watchbill.configure('[automations.broken]\ncomand = "true"')
    assert "automations.broken.comand" in cli("doctor", status=1).stdout


def test_a_public_url_that_leads_elsewhere_is_found_out(cli, model):
    cli.watchbill.configure("", server=f'public_url = "{model.url}"')
    assert "assistants need a 401" in failures(cli)[model.url]


def test_a_trial_notice_is_sent_only_when_asked_for(cli, model):
    cli.watchbill.configure(f'[channels]\nteam = "{model.url.replace("http", "json")}/nowhere"')
    assert cli.json("doctor")["checks"] == []
    assert "404" in failures(cli, "--notify")["team"]
