"""A connector's definition with its variables filled in. Equal endpoints can share a connection."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from scheduler.config.environment import Environment
from scheduler.config.settings import Connector
from scheduler.config.values import Effect
from scheduler.errors import NotReady

Pairs = tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class Program:
    argv: tuple[str, ...] = field(repr=False)
    env: Pairs = field(repr=False)
    cwd: str | None


@dataclass(frozen=True, slots=True)
class Address:
    url: str = field(repr=False)
    headers: Pairs = field(repr=False)


@dataclass(frozen=True, slots=True)
class Endpoint:
    name: str
    target: Program | Address
    effects: tuple[tuple[str, Effect], ...]

    @classmethod
    def of(cls, name: str, connector: Connector, environment: Environment) -> "Endpoint":
        expand = environment.expand

        def pairs(table: Mapping[str, str]) -> Pairs:
            return tuple((key, expand(value)) for key, value in table.items())

        target: Program | Address
        try:
            if connector.command is None:
                target = Address(expand(connector.url or ""), pairs(connector.headers))
            else:
                argv = tuple(map(expand, (connector.command, *connector.args)))
                target = Program(argv, pairs(connector.env), expand(connector.cwd) if connector.cwd else None)
        except NotReady as error:
            raise NotReady(f"Connector '{name}' is not ready. {error}") from error
        return cls(name, target, tuple(connector.effects.items()))
