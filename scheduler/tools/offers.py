"""Tools as a model sees them: under a name that every provider accepts, and asking for a rationale."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import TYPE_CHECKING, cast
from urllib.parse import unquote

from pydantic import JsonValue

from scheduler.config.payload_schema import complaint
from scheduler.config.secrets import Scrubber
from scheduler.tools.tool import Arguments, Tool

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

Schema = Mapping[str, JsonValue]

# Providers allow 64 characters, and the `claude` program puts a prefix of its own in front.
MAX_NAME_LENGTH = 46
_RATIONALE: JsonValue = {"type": "string", "description": "Why you make this call, in one sentence."}
_REFUSED_AT_THE_ROOT = frozenset(("$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const", "if", "then", "else"))
_MISTAKES_SHOWN = 5
_LONGEST_PLACE = 100


@dataclass(frozen=True)
class Offer:
    name: str
    description: str
    schema: Schema
    tool: Tool
    rationale_key: str = "rationale"  # another word when the tool has an argument of that name

    def split(self, arguments: Arguments) -> tuple[Arguments, str]:
        """The tool's own arguments, and the model's rationale (empty if it gave none)."""
        own = dict(arguments)
        rationale = own.pop(self.rationale_key, None)
        return own, "" if rationale is None else str(rationale)

    def mistake(self, arguments: Arguments) -> str | None:
        """What the tool's schema has against these arguments, from which the rationale has been split."""
        found: list[str] = []
        validator = self._validator
        # A schema that Python cannot evaluate, such as a pattern in another dialect, is not the model's mistake,
        # and jsonschema raises anything at all for one. The connector still judges the call.
        with suppress(Exception):
            for error in islice(validator.iter_errors(dict(arguments)), _MISTAKES_SHOWN):
                place = ".".join(map(str, error.absolute_path))[:_LONGEST_PLACE]
                found.append(f"{place}: {complaint(error)}" if place else complaint(error))
        return "; ".join(found) or None

    @cached_property
    def _validator(self) -> "Validator":
        from jsonschema.validators import Draft202012Validator, validator_for
        from referencing import Registry
        from referencing.jsonschema import DRAFT202012

        schema = dict(self.tool.schema)
        dialect = validator_for({"$schema": str(schema.get("$schema"))}, default=Draft202012Validator)
        # A reference to another document is never fetched: it allows anything, and the rest is still checked.
        registry: Registry[bool] = Registry(retrieve=lambda _: DRAFT202012.create_resource(True))  # type: ignore[call-arg]
        return dialect(schema, registry=registry)  # type: ignore[arg-type]


@lru_cache(maxsize=256)
def offer(tools: tuple[Tool, ...], scrub: Scrubber) -> dict[str, Offer]:
    """The offers by the name that the model sees. The result is shared: do not change it."""
    plain = [re.sub(r"[^A-Za-z0-9_-]", "_", tool.name.replace(".", "__", 1)) for tool in tools]
    uses = Counter(plain)
    offers = {}
    for tool, name in zip(tools, plain, strict=True):
        if uses[name] > 1 or len(name) > MAX_NAME_LENGTH:
            digest = hashlib.sha256(tool.name.encode()).hexdigest()[:8]
            name = f"{name[: MAX_NAME_LENGTH - len(digest) - 1]}_{digest}"
        offers[name] = _offer(name, tool, scrub)
    return offers


def _offer(name: str, tool: Tool, scrub: Scrubber) -> Offer:
    """A server may describe a tool with what it was started with, such as its database's URL."""
    properties, required = _arguments(tool.schema, tool.schema, set())
    key = "rationale"
    while key in properties or key in required:
        key = f"call_{key}"
    schema = {word: value for word, value in tool.schema.items() if word not in _REFUSED_AT_THE_ROOT}
    schema |= {"type": "object", "properties": {key: _RATIONALE, **properties}, "required": [key, *required]}
    return Offer(name, scrub(tool.description), cast(Schema, scrub.value(schema)), tool, key)


def _arguments(node: object, root: Schema, within: set[int]) -> tuple[dict[str, JsonValue], list[str]]:
    """The properties that a schema allows and those it always requires, through references and combinations."""
    if not isinstance(node, Mapping) or id(node) in within:
        return {}, []
    within = within | {id(node)}
    own = node.get("properties")
    properties = dict(own) if isinstance(own, Mapping) else {}
    required = [name for name in _list(node.get("required")) if isinstance(name, str)]
    for part in (_referent(node.get("$ref"), root), *_list(node.get("allOf"))):
        allowed, needed = _arguments(part, root, within)
        properties = allowed | properties
        required += needed
    choices = [_arguments(part, root, within) for part in _list(node.get("anyOf")) + _list(node.get("oneOf"))]
    for name in dict.fromkeys(name for allowed, _ in choices for name in allowed):
        forms = [allowed[name] for allowed, _ in choices if name in allowed]
        properties.setdefault(name, forms[0] if all(form == forms[0] for form in forms) else {"anyOf": forms})
    if choices:
        required += [name for name in choices[0][1] if all(name in needed for _, needed in choices)]
    return properties, list(dict.fromkeys(required))


def _referent(reference: object, root: Schema) -> object:
    if not isinstance(reference, str) or not reference.startswith("#/"):
        return None
    node: object = root
    for step in unquote(reference[2:]).split("/"):
        node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, Mapping) else None
    return node


def _list(value: object) -> list[object]:
    return value if isinstance(value, list) else []
