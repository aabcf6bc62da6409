"""The control protocol: the owner calls the core's services by name, as in "runs.start".

Any public coroutine function of a module of `scheduler.service` that takes `(core, caller, ...)` can be called.
"""

import inspect
import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from pydantic_core import to_json

from scheduler.errors import NotFound, NotReady, Refusal, Unreachable
from scheduler.service.caller import OWNER
from scheduler.service.core import Core
from server.arguments import mistakes
from server.local import encode
from storage.database import StoreError

logger = logging.getLogger(__name__)


class Control:
    def __init__(self, core: Core, own_methods: Mapping[str, Callable[[], object]]) -> None:
        self._core = core
        self._own_methods = own_methods

    async def answer(self, line: bytes) -> bytes:
        try:
            request = json.loads(line)
            return to_json({"result": await self._call(request["method"], request["arguments"])}) + b"\n"
        except (Refusal, NotReady, Unreachable, StoreError) as error:
            kind, message = type(error).__name__, str(error)
        except Exception as error:
            logger.exception("A command failed.")
            kind, message = "InternalError", f"The daemon failed: {error!r}. See {self._core.data_dir / 'daemon.log'}."
        return encode({"error": self._core.scrub(message), "kind": kind})

    async def _call(self, method: str, arguments: object) -> object:
        if method in self._own_methods:
            return self._own_methods[method]()
        function, model = _service(method)
        try:
            checked = model.model_validate(arguments)
        except ValidationError as error:
            raise Refusal(mistakes(error, method, model)) from None
        return await function(self._core, OWNER, **dict(checked))


@cache
def _service(method: str) -> tuple[Callable[..., Awaitable[object]], type[BaseModel]]:
    """The function, and a model of its arguments."""
    module_name, _, name = method.partition(".")
    module = f"scheduler.service.{module_name}"
    public = all(part.isidentifier() and not part.startswith("_") for part in (module_name, name))
    function = getattr(import_module(module), name, None) if public and find_spec(module) else None
    if inspect.iscoroutinefunction(function) and function.__module__ == module:
        parameters = list(inspect.signature(function).parameters.values())
        if [parameter.name.lstrip("_") for parameter in parameters[:2]] == ["core", "caller"]:
            fields: dict[str, Any] = {
                each.name: (each.annotation, ... if each.default is each.empty else each.default)
                for each in parameters[2:]
            }
            config = ConfigDict(extra="forbid", arbitrary_types_allowed=True, coerce_numbers_to_str=True)
            return function, create_model(name, __config__=config, __module__=module, **fields)
    raise NotFound(f"The daemon has no method '{method}'.")
