"""An instance at work, with something on every page of the console, and the way into it."""

import json
import re

import httpx2

from tests.support.model import call, costing, finish, say, together

PRICE = "{ input = 3, output = 15 }"
REPORT = """\
## Two accounts are at risk

| Account | Renewal | Open tickets |
|---|---|--:|
| Northwind | 19 January | 7 |
| Contoso | 2 February | 3 |

- **Northwind** has waited nine days for an answer on single sign-on.
- **Contoso** uses 40% fewer seats than in November.

Window: the last 7 days. Source: `crm.read`."""
ERRORS = [
    {"id": "checkout-timeout", "level": "error", "count": 41, "message": "The payment service did not answer"},
    {"id": "slow-search", "level": "warning", "count": 230, "message": "A search took over two seconds"},
    {"id": "mail-bounce", "level": "error", "count": 3, "message": "A receipt could not be delivered"},
]
AUTOMATIONS = """
[channels]
team = "json://127.0.0.1:1/"

[projects.shop]
description = "The online shop, and its checkout above all."

[automations.renewal-risk]
description = "Reviews the accounts that renew in the next 30 days"
prompt = "Review the accounts that renew in the next 30 days. Say which are at risk, and why."
contract = { output = "A table of the accounts at risk, each with its evidence.", boundary = "Contact nobody." }
model = "review"
tools = ["crm.read", "crm.failing_read"]
expose = true
notify = "team"
schedule = { cron = "0 9 * * mon-fri", timezone = "Europe/Berlin" }

[automations.follow-up]
description = "Drafts a note for each ticket that has gone quiet"
prompt = "Find the tickets with no answer for a week, and add a note to each."
model = "notes"
tools = ["crm.read", "crm.write", "crm.destroy"]
approve = "crm.write"
expose = true

[automations.backup]
description = "Copies the database to cold storage"
command = "echo 'No space left on device' >&2; exit 1"
schedule = { cron = "30 2 * * *", timezone = "UTC" }

[automations.triage]
description = "Labels new bug reports"
command = ["cat"]
command_effect = "read"
webhook = { when = "body.action == 'opened'" }

[automations.shop-errors]
description = "Reads the shop's error log"
command = ["cat", "errors.json"]
project = "shop"
scan = { key = "id", detectors = { errors = "item.level == 'error'", frequent = "item.count > 100" } }
schedule = { cron = "0 4 * * sun", timezone = "UTC" }

[automations.investigate]
description = "Turns errors into cases"
project = "shop"
paused = true
after = "shop-errors"
crew = [
    { name = "tuner", prompt = "Keep the detectors sharp.", model = "tuner", tools = "findings.*" },
    { name = "analyst", prompt = "Open a case for each cause.", model = "analyst", tools = ["board.*", "memory.*"] },
]
"""


def configure(watchbill, model, connector, more=""):
    look = call("crm__read", text="Northwind: 7 open tickets.", rationale="Renewal dates and tickets are in the CRM.")
    note = call(
        "crm__write",
        text="Ticket 4411: single sign-on ships on 12 January.\nSorry for the long silence.",
        rationale="The customer has had no answer for nine days.",
    )
    tune = call(
        "findings__set_detector",
        source="shop-errors",
        name="frequent",
        condition="item.count > 200",
        replaces="item.count > 100",
        rationale="A hundred a day is usual for searches.",
    )
    case = call(
        "board__open_issue",
        title="Checkout times out at the payment service",
        kind="case",
        key="checkout-timeout",
        findings=["shop-errors/checkout-timeout"],
        hypotheses=["The connection pool is too small.", "The provider limits our rate."],
        body="41 checkouts failed, all of them between 18:00 and 19:00.",
    )
    keep = call("memory__remember", text="Slow searches are known, and wait for the new index.", kind="decision")
    begin = together(say("I will start with the accounts that renew soon."), look)
    model.script("review", costing(begin, 9_200, 140), call("crm__failing_read"), finish("done", REPORT))
    model.script("notes", costing(look, 4_100, 90), call("crm__destroy", text="4411"), note, finish())
    model.script("tuner", tune, finish("done", "Raised the threshold of `frequent`."))
    model.script("analyst", together(case, keep), finish("done", "Opened one case."))
    (watchbill.folder / "errors.json").write_text(json.dumps(ERRORS))
    models = "".join(model.toml(name, usd_per_million=PRICE) for name in ("review", "notes", "tuner", "analyst"))
    return watchbill.configure(models + connector.toml("crm") + AUTOMATIONS + more)


def work(watchbill):
    """Run everything once, and return the address of each kind of page."""
    names = ("renewal-risk", "follow-up", "backup", "shop-errors", "investigate")
    ran = {name: watchbill.run(name) for name in names}
    assert ran["investigate"]["outcome"] == "done", ran["investigate"]["message"]
    hook = watchbill.call("webhooks.url", name="triage")["url"]
    with httpx2.Client(trust_env=False) as sender:
        for action in ("opened", "closed"):
            sender.post(hook, json={"action": action, "issue": {"id": 812, "title": "The basket forgets its items"}})
    watchbill.call("memory.add", text="Never propose a change on a Friday.", project="shop")
    watchbill.call("access.create_key", name="laptop", agents=["renewal-risk"])
    watchbill.call("access.invite", name="support")
    [case] = watchbill.call("issues.page", kind="case")["issues"]
    return [
        *("/", "/approvals", "/automations", "/runs", "/board", "/board?status=open", "/notices", "/access"),
        *(f"/automations/{name}" for name in ("renewal-risk", "triage", "investigate")),
        *(f"/runs/{run['run_id']}" for name, run in ran.items() if name != "shop-errors"),
        *(f"/issues/{number}" for number in (ran["renewal-risk"]["issue"], case["number"])),
        *("/deliveries", "/deliveries/d2", "/memory?project=shop", "/memory/brief?project=shop"),
        *("/findings", "/findings?source=shop-errors", "/findings?source=shop-errors&key=slow-search"),
    ]


def link(watchbill, member=None):
    """A sign-in link, for the owner unless a member is named."""
    return (watchbill.call("access.invite", name=member) if member else watchbill.call("access.open_console"))["url"]


class Person(httpx2.Client):
    """Signed in, with no browser."""

    def __init__(self, watchbill, member=None):
        super().__init__(base_url=watchbill.url, trust_env=False, follow_redirects=True)
        self.csrf = re.search(r'name="csrf" value="(\w+)"', self.post(link(watchbill, member)).text)[1]

    def submit(self, path, page="/", **fields):
        return self.post(path, data={"csrf": self.csrf, **fields}, headers={"Referer": str(self.base_url.join(page))})
