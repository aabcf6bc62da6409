"""What a mistake in the file is told as, and what it leaves standing."""

import random
import tomllib

import pytest
import tomlkit

from scheduler.config.loading import load
from tests.test_config import ORDINARY

BASE = """
[defaults]
model = "local"
[models.local]
provider = "ollama"
name = "small"
[connectors.git]
command = "git-server"
[channels]
team = "ntfy://team"
[automations.good]
command = "true"
"""


@pytest.fixture
def loading(tmp_path):
    def run(text, previous=None):
        (tmp_path / "config.toml").write_text(text)
        return load(tmp_path / "config.toml", previous)

    return run


def schedule(keys):
    return f'schedule = {{ {keys}, timezone = "UTC" }}'


@pytest.mark.parametrize(
    ("keys", "key", "told"),
    [
        ("exposed = true", "exposed", "Did you mean 'expose'?"),
        ("budget = { step = 3 }", "budget.step", "Did you mean 'steps'?"),
        ('cron = "0 9 * * *"', "cron", "belongs in the table 'schedule'"),
        (schedule('time = "9:00", expose = true'), "schedule.expose", "Move it up"),
        ('mode = "run_once"', "mode", "Did you mean 'run_only'?"),
        ("patience = 60", "patience", "a number and a unit"),
        ("budget = { steps = 0 }", "budget.steps", "more than 0"),
        ("budget = { usd = nan }", "budget.usd", "It must be"),
        ("tools = 5", "tools", "text in quotes"),
        ("command = []", "command", "a line for the shell"),
        ('tools = ["gti.log"]', "tools", "Did you mean 'git'?"),
        ('tools = ["git"]', "tools", "'git.*'"),
        ('tools = ["git__log"]', "tools", "'git.log'"),
        ('approve = ["slack.*"]', "approve", "Add [connectors.slack]"),
        ('tools = "git.log"\nrequires = "git.diff"', "requires", "required but not granted"),
        ('model = "locl"', "model", "Did you mean 'local'?"),
        ('model = "antropic:claude"', "model", "Did you mean 'anthropic'?"),
        ('project = "launch"', "project", "no project 'launch'"),
        ('notify = "teams"', "notify", "Did you mean 'team'?"),
        ('skills = "absent"', "skills", "SKILL.md does not exist"),
        ('title = "Risk {{week}}"', "title", "The only one is {{date}}"),
        ('after = "god"', "after", "Did you mean 'good'?"),
        ('after = "bad"', "after", "loop: bad -> bad"),
        ('after = "good"\nwebhook = {}', "after", "at most one trigger"),
        ("only_if_changed = true", "only_if_changed", "Add a command"),
        ('command = "ls"\nscan = {}', "scan.key", 'key = "id"'),
        ('command = "ls"\nscan = { key = "id", detectors.a = "level == 1" }', "scan.detectors.a", "item.level"),
        ('crew = [{ name = "a" }]', "crew[0].prompt", "needs a prompt"),
        ('crew = [{ name = "a", prompt = "b", tool = "c" }]', "crew[0].tool", "Did you mean 'tools'?"),
        ('schedule = { cron = "0 9 * * *" }', "schedule.timezone", "needs its zone"),
        (schedule('cron = "* * * * *"'), "schedule.cron", "60 seconds"),
        (schedule('cron = "0,59 * * * *"'), "schedule.cron", "60 seconds"),
        (schedule('cron = "0 9 30 2 *"'), "schedule.cron", "never fires"),
        (schedule('cron = "0 9 * * *", time = "9:00"'), "schedule", "exactly one of"),
        (schedule('days = "mon"'), "schedule.time", "needs a time"),
        (schedule('at = "03/04/2027"'), "schedule.at", "not a date and time"),
        ('webhook = { secret = "s" }', "webhook.signature", "Name the sender"),
        ('webhook = { signature = "github" }', "webhook.secret", "needs its secret"),
        ('webhook = { signature = "gihtub", secret = "s" }', "webhook.signature", "Did you mean 'github'?"),
        ('webhook = { signature.prefix = "v1=", secret = "s" }', "webhook.signature.header", "required"),
        ('webhook = { when = "body.a = 1" }', "webhook.when", "not a CEL condition"),
        ('webhook = { dedupe = "a..b" }', "webhook.dedupe", "not a JMESPath path"),
        ('webhook = { payload = "fields" }', "webhook.fields", "list the paths"),
        ('webhook = { schema = { type = "thing" } }', "webhook.schema", "not a valid JSON Schema"),
        ('webhook = { schema = { items."$ref" = "other.json" } }', "webhook.schema", "never fetched"),
        ('webhook = { schema = { required = ["a"] }, example.b = 1 }', "webhook.schema", "'a' is a required"),
        ('webhook = { when = "body.b == 2", example.b = 1 }', "webhook.when", "false for it"),
        ("""webhook = { when = "event == 'x' && body.b == 2", example.b = 1 }""", "webhook.when", "false for it"),
        ('webhook = { fields = "a", example.b = 1 }', "webhook.fields", "nothing at 'a'"),
        ('webhook.filter = [{ question = "?", pass_if = "yess" }]', "webhook.filter[0].pass_if", "mean 'yes'?"),
    ],
)
def test_a_mistake_gives_file_key_and_cure_and_breaks_only_its_automation(loading, keys, key, told):
    loaded = loading(f'{BASE}[automations.bad]\nprompt = "Hi"\n{keys}')
    (problem,) = loaded.problems
    assert str(problem).startswith(f"{loaded.path}: automations.bad.{key}: ")
    assert told in problem.message
    assert (list(loaded.automations), loaded.broken) == (["good"], {"bad"})


@pytest.mark.parametrize(
    ("text", "key", "told"),
    [
        ('[server]\nlisten = "localhost"', "server.listen", "a host and a port"),
        ('[server]\npublic_url = "https://example.com/mcp"', "server.public_url", "Leave out '/mcp'"),
        ('[server]\ndata_dir = "${WB_UNSET}"', "server.data_dir", "WB_UNSET is not set"),
        ('[server]\ntemporal.tls_cert = "a.pem"', "server.temporal", "both tls_cert and tls_key"),
        ('[connectors.memory]\ncommand = "x"', "connectors.memory", "built-in"),
        ("[connectors.none]", "connectors.none", "either a command"),
        ('[connectors.old]\ntype = "sse"\nurl = "https://example.com"', "connectors.old.type", "not supported"),
        ('[assistant]\nmay_grant = "gti.*"', "assistant.may_grant", "Did you mean 'git'?"),
        ('[automations."a b"]\ncommand = "x"', "automations.a b", "letters"),
        ("[automations.empty]", "automations.empty", "a prompt, a crew or a command"),
        ('[projects.p]\ndream.cron = "0 3 * * 0"', "projects.p.dream.timezone", "needs its zone"),
    ],
)
def test_a_mistake_elsewhere_is_told_too(loading, text, key, told):
    loaded = loading(BASE + text)
    (problem,) = loaded.problems
    assert (problem.key, told in problem.message, "good" in loaded.automations) == (key, True, True)


def test_every_mistake_is_told_at_once(loading):
    loaded = loading(f"""{BASE}
        [server]
        slots = "many"
        [automations.bad]
        prompt_file = "absent.md"
        exposed = true
        tools = "gti.*"
        webhook = {{ when = "(", secret = "s" }}
    """)
    own = ["exposed", "prompt_file", "tools", "webhook.signature", "webhook.when"]
    assert sorted(each.key for each in loaded.problems) == [*(f"automations.bad.{key}" for key in own), "server.slots"]


def test_a_misspelt_after_is_given_the_right_name_among_thousands(loading):
    many = "".join(f'[automations.job-{number}]\ncommand = "x"\n' for number in range(2_000))
    [problem] = loading(f'{many}[automations.last]\ncommand = "x"\nafter = "Job-1234"\n').problems
    assert "Did you mean 'job-1234'?" in problem.message


def test_a_loop_of_after_breaks_those_within_it(loading):
    chain = {"a": "b", "b": "a", "c": "a"}
    loaded = loading("".join(f'[automations.{name}]\ncommand = "x"\nafter = "{chain[name]}"\n' for name in chain))
    assert (loaded.broken, list(loaded.automations)) == ({"a", "b"}, ["c"])


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("", "empty"),
        ("# nothing yet\n", "empty"),
        ("[automations.a\n", "line 1"),
        ("[server]\nslots =\u00a04", "no-break space"),
        (BASE.replace("[automations.", "[automation."), "Did you mean 'automations'?"),
        ('server = "${WB_UNSET}"\n[sever]', "Did you mean 'server'?"),
        ('automations = "none"', "must be a table"),
        ('[[automations]]\ncommand = "x"', "[automations.NAME]"),
        ("[automations]\n" + "".join(f"a{n}.command = 'x'\n" for n in range(10_001)), "limit is 10,000"),
    ],
    ids=["empty", "comment", "syntax", "pasted", "misspelt", "settings", "text", "list", "too-many"],
)
def test_a_file_that_cannot_say_which_automations_exist_is_a_broken_edit(loading, text, told):
    before = loading(BASE).settings
    loaded = loading(text, before)
    assert (loaded.readable, loaded.settings) == (False, before)
    assert told in loaded.problems[0].message


def test_a_missing_or_undecodable_file_is_a_broken_edit(tmp_path):
    path = tmp_path / "config.toml"
    assert (load(path).readable, load(path).settings) == (False, None)
    assert "watchbill init" in load(path).problems[0].message
    path.write_text(BASE, encoding="utf-16")
    assert "Save it again as UTF-8" in load(path).problems[0].message


def test_broken_settings_keep_their_last_valid_value(loading):
    good = f'{BASE}[automations.user]\nprompt = "Hi"\ntools = "git.*"\n[server]\nobserve_only = true\nslots = 2'
    before = loading(good)
    after = loading(good.replace("slots", "slot").replace('command = "git', 'comand = "git'), before.settings)
    assert {problem.key for problem in after.problems} == {"server.slot", "connectors.git.comand"}
    assert (after.settings, after.automations) == (before.settings, before.automations)


def test_nothing_runs_on_a_guess_when_broken_settings_have_no_earlier_value(loading):
    assert loading(f"{BASE}[server]\nobserve_ony = true").settings is None
    assert loading(f"{BASE}[sever]\nobserve_only = true").settings is None
    assert loading(BASE.replace("[defaults]", "[defaults]\nbudget.used = 0.1")).broken == {"good"}


@pytest.mark.parametrize(
    ("keys", "key", "told"),
    [
        ('prompt = "Hi"', "model", "No model is set"),
        ('command = "x"\nenv.A = "${WB_UNSET}"', "env.A", "WB_UNSET is not set"),
        ('command = "echo ${WB_SAVED}"', "command", "does not see .env"),
        ('command = "x"\n' + schedule('at = "2020-01-01"'), "schedule.at", "expired"),
    ],
)
def test_what_is_valid_but_will_not_work_is_a_warning(loading, tmp_path, keys, key, told):
    (tmp_path / ".env").write_text("WB_SAVED=1")
    loaded = loading(f"[automations.a]\n{keys}")
    (warning,) = loaded.warnings
    assert (warning.key, told in warning.message) == (f"automations.a.{key}", True)
    assert (loaded.problems, list(loaded.automations)) == ((), ["a"])


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_no_wrong_value_makes_loading_raise_or_drop_an_automation_unsaid(tmp_path):
    rng = random.Random(3)
    wrong = ["", " ", "x\0", "*", -1, 1.5, True, [], [[]], [{}], ["x", 1], {}, {"x": {}}, "${WB_UNSET}"]
    for _ in range(150):
        document = tomllib.loads(ORDINARY)
        for holder, key in rng.sample(list(places(document)), 3):
            holder[key] = rng.choice(wrong)
        loaded = load(tmp_path / "config.toml", text=tomlkit.dumps(document))
        assert loaded.problems
        assert not loaded.readable or set(document["automations"]) <= {*loaded.automations, *loaded.broken}
