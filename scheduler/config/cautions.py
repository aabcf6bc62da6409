"""What is valid as written, but will not work as things stand."""

from collections.abc import Iterable, Iterator, Mapping

from scheduler.config.automation import Automation
from scheduler.config.environment import Environment, references
from scheduler.config.problems import Report
from scheduler.config.settings import Settings
from scheduler.errors import NotReady


def settings_texts(settings: Settings) -> Iterator[tuple[str, str | None]]:
    """Each key of the settings in which `${NAME}` is expanded when it is used, with its text."""
    server = settings.server
    yield "server.heartbeat_url", server.heartbeat_url
    yield "server.database_url", server.database_url
    yield "server.temporal.api_key", server.temporal.api_key
    for name, model in settings.models.items():
        yield from ((f"models.{name}.{key}", getattr(model, key)) for key in ("base_url", "api_key"))
    for name, connector in settings.connectors.items():
        yield from ((f"connectors.{name}.{key}", getattr(connector, key)) for key in ("command", "cwd", "url"))
        yield from ((f"connectors.{name}.args", argument) for argument in connector.args)
        yield from ((f"connectors.{name}.env.{key}", text) for key, text in connector.env.items())
        yield from ((f"connectors.{name}.headers.{key}", text) for key, text in connector.headers.items())
    yield from ((f"channels.{name}", url) for name, url in settings.channels.items())


def automation_texts(automation: Automation) -> Iterator[tuple[str, str | None]]:
    """Likewise for an automation."""
    yield from ((f"env.{key}", text) for key, text in automation.env.items())
    if automation.webhook:
        yield "webhook.secret", automation.webhook.secret


def caution_settings(settings: Settings, environment: Environment, report: Report) -> None:
    _unset(settings_texts(settings), environment, report)
    for name, project in settings.projects.items():
        for path in project.knowledge:
            if not path.exists():
                report.add(f"projects.{name}.knowledge", f"{path} does not exist. Create it, or correct the path.")


def caution_automation(
    automation: Automation, settings: Settings, environment: Environment, now: float, report: Report
) -> None:
    _unset(automation_texts(automation), environment, report)
    if automation.schedule and automation.schedule.at is not None and automation.schedule.at < now:
        report.add("schedule.at", "This time has passed, so the schedule has expired. Set a later one, or remove it.")
    if automation.model is None and _lacks_model(automation):
        with report.at("model"):
            settings.model(None)
    if automation.command:
        _unpassed(automation.command, automation.env, environment, report)


def _lacks_model(automation: Automation) -> bool:
    screens = automation.webhook and automation.webhook.filter
    return bool(screens) or any(agent.model is None for agent in automation.agents)


def _unset(texts: Iterable[tuple[str, str | None]], environment: Environment, report: Report) -> None:
    for key, text in texts:
        try:
            environment.expand(text or "")
        except NotReady as error:
            report.add(key, str(error))


def _unpassed(command: str | tuple[str, ...], env: Mapping[str, str], environment: Environment, report: Report) -> None:
    """A command never sees .env, so the shell would quietly put nothing in place of such a variable."""
    in_shell = isinstance(command, str)
    for name in dict.fromkeys(references("".join(command))):
        if name in environment.saved and name not in env:
            shell = "" if in_shell else ", and write the command as one string, for the shell to expand"
            report.add("command", f'A command does not see .env. Add env = {{ {name} = "${{{name}}}" }}{shell}.')
