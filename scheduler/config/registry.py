"""The registered definitions, as an operation on the store sees them."""

from scheduler.config.automation import Automation
from scheduler.config.settings import Settings
from storage import automations, definitions
from storage.database import Tx

# A hash names one definition for ever, so each is parsed once.
_automations: dict[str, Automation] = {}
_settings: dict[str, Settings] = {}


def definition(tx: Tx, key: str) -> Automation:
    if key not in _automations:
        _automations[key] = Automation.restore(definitions.body(tx, key))
    return _automations[key]


def remember(key: str, automation: Automation) -> None:
    """Spare the parsing, and the memory, of a definition that is at hand already."""
    _automations[key] = automation


def current(tx: Tx, name: str) -> Automation:
    """Today's definition of an automation that a stored row names, or its last if it was removed."""
    return definition(tx, automations.require(tx, name).definition)


def stored_settings(tx: Tx) -> Settings | None:
    key = definitions.settings(tx)
    if key is not None and key not in _settings:
        _settings[key] = Settings.restore(definitions.body(tx, key))
    return None if key is None else _settings[key]


def settings(tx: Tx) -> Settings:
    found = stored_settings(tx)
    assert found, "the settings are registered before anything runs"
    return found
