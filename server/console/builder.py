"""The builder: one form that creates or edits an automation in the configuration file."""

from collections.abc import Iterable
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from scheduler.config.editing import Invalid
from scheduler.config.fields import check_name
from scheduler.config.problems import Problem
from scheduler.config.values import format_duration
from scheduler.config.webhook import Sender
from scheduler.errors import Refusal
from scheduler.service import editing, webhooks
from scheduler.service.core import Core
from server.console import builder_schedule
from server.console.builder_fields import CHOICES, lines
from server.console.builder_form import Form, Values
from server.console.templating import address
from server.console.visit import Visit, get, post

STALE = (
    "The file changed while you were editing, so nothing was saved. "
    "Your edits are laid over its new version below. Look it over, and save again."
)
_TICKED = ("notify", "notify_on", "schedule.days", "schedule.hours")  # their order means nothing


def routes(core: Core) -> list[Route]:
    return [
        get(core, "/automations/new", _new),
        post(core, "/automations/new", _create),
        get(core, "/automations/{name}/edit", _edit),
        post(core, "/automations/{name}/edit", _save),
        post(core, "/automations/{name}/remove", _remove),
        post(core, "/preview", _preview),
        get(core, "/toolsets/{toolset}", _toolset),
    ]


async def _new(visit: Visit) -> Response:
    return await _page(visit, Form.of({}, visit.core.settings.defaults))


async def _create(visit: Visit) -> Response:
    visit.caller.require_admin("create an automation")
    form, name = _posted(visit), visit.typed("name").strip()
    table = form.edited({})
    if mistake := _name_mistake(visit.core, name):
        form.errors["name"] = mistake
    if not form.errors:
        try:
            await editing.create(visit.core, visit.caller, name, table)
        except Refusal as refusal:
            _explain(visit, form, name, refusal)
        else:
            paused = "Created, and paused. Try it, then switch it on with Resume."
            return visit.go(address(name), "Created." if form.text("trigger") == "on_demand" else paused)
    return await _page(visit, form, status=422)


async def _edit(visit: Visit) -> Response:
    name = visit.path("name")
    written = await editing.read(visit.core, visit.caller, name)
    form = Form.of(written.table, visit.core.settings.defaults)
    _mark(visit, form, name, (each for each in visit.core.loaded.problems if each.automation == name))
    return await _page(visit, form, name, written.digest)


async def _save(visit: Visit) -> Response:
    visit.caller.require_admin("edit an automation")
    form, name, digest = _posted(visit), visit.path("name"), visit.typed("digest")
    try:
        written = await editing.read(visit.core, visit.caller, name)
        if written.digest != digest:
            form = form.over(Form.of(written.table, visit.core.settings.defaults))
            form.problems.append(STALE)
            return await _page(visit, form, name, written.digest, status=409)
        table = form.edited(written.table)
        if not form.errors:
            await editing.save(visit.core, visit.caller, name, table, digest)
            return visit.go(address(name), "Saved.")
    except Refusal as refusal:
        _explain(visit, form, name, refusal)
    return await _page(visit, form, name, digest, status=422)


async def _remove(visit: Visit) -> Response:
    name = visit.path("name")
    await editing.remove(visit.core, visit.caller, name, visit.typed("digest"))
    return visit.go("/automations", f"Removed {name} from the file. Its history is kept.")


async def _preview(visit: Visit) -> Response:
    stored_cron = visit.typed("stored_cron")
    preview, errors = await _previewed(visit, _values(visit), stored_cron)
    if preview is None:
        return JSONResponse({"errors": errors})
    quick = preview.quick and builder_schedule.quick_values(preview.quick)
    html = visit.render("builder_preview", preview=preview)
    cron = stored_cron if preview.cron == " ".join(stored_cron.split()) else preview.cron
    return JSONResponse({"errors": {}, "html": html, "cron": cron, "quick": quick})


async def _toolset(visit: Visit) -> Response:
    toolset = visit.path("toolset")
    visit.caller.require_admin("list the tools that can be granted")
    try:
        tools, problem = await editing.tools(visit.core, visit.caller, toolset), None
    except Refusal as refusal:
        tools, problem = [], str(refusal)
    return visit.fragment("builder_tools", toolset=toolset, tools=tools, problem=problem)


async def _page(visit: Visit, form: Form, name: str | None = None, digest: str = "", status: int = 200) -> Response:
    core, hook = visit.core, None
    toolsets = await editing.toolsets(core, visit.caller)
    if name and form.shown["trigger"] == "webhook":
        with suppress(Refusal):  # it has never been valid, or nothing listens
            hook = await webhooks.url(core, visit.caller, name)
    stored_cron = form.shown["schedule.cron"]
    preview, mistakes = await _previewed(visit, form.values, stored_cron)
    return visit.page(
        "builder",
        status,
        form=form,
        name=name,
        digest=digest,
        refused=status != 200,
        settings=core.settings,
        time_budget=format_duration(core.settings.defaults.budget.time),
        others=[each for each in core.loaded.automations if each != name],
        toolsets=toolsets,
        hook=hook,
        masks_secret=form.text("has_secret") or editing.is_literal(form.text("webhook.secret")),
        preview=preview or (await _previewed(visit, form.shown, stored_cron))[0],
        preview_mistake=" ".join(mistakes.values()),
        days=builder_schedule.DAYS,
        senders=list(Sender),
    )


async def _previewed(visit: Visit, values: Values, stored_cron: str) -> tuple[editing.Preview | None, dict[str, str]]:
    """The preview, or what is wrong with each control."""
    visit.caller.require_admin("preview a schedule")
    try:
        return await editing.preview(visit.core, visit.caller, builder_schedule.previewed(values, stored_cron)), {}
    except builder_schedule.Incomplete as error:
        return None, {error.control: str(error)}
    except Invalid as invalid:
        return None, {each.key: each.message for each in invalid.problems}


def _values(visit: Visit) -> Values:
    values: Values = {}
    for name, value in visit.form.multi_items():
        text = str(value).replace("\r\n", "\n")
        values[name] = f"{values[name]}\n{text}" if name in values else text
    return values | {name: CHOICES.show([*lines(values.get(name, ""))]) for name in _TICKED}


def _posted(visit: Visit) -> Form:
    values = _values(visit)
    try:
        shown = TypeAdapter(Values).validate_json(values.pop("shown", ""))
    except ValidationError:
        raise Refusal("This form is incomplete, and nothing was changed. Reload the page and try again.") from None
    return Form(Form.of({}, visit.core.settings.defaults).shown | shown, values)


def _name_mistake(core: Core, name: str) -> str | None:
    if not name:
        return "Give it a name."
    if name in core.loaded.automations or name in core.loaded.broken:
        return f"There is already an automation '{name}'. Choose another name."
    if name == "new":
        return "That is this page's own address. Choose another name."
    try:
        check_name(name)
    except ValueError as error:
        return str(error)
    return None


def _explain(visit: Visit, form: Form, name: str, refusal: Refusal) -> None:
    if isinstance(refusal, Invalid):
        _mark(visit, form, name, refusal.problems)
    else:
        form.problems.append(visit.core.scrub(str(refusal)))


def _mark(visit: Visit, form: Form, name: str, problems: Iterable[Problem]) -> None:
    for problem in problems:
        if problem.automation == name:
            key = problem.key.removeprefix(f"automations.{name}").removeprefix(".")
            form.mark(key, visit.core.scrub(problem.message))
        else:
            form.problems.append(visit.core.scrub(str(problem)))
