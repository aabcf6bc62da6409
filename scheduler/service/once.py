"""A request that is sent again makes its change only once."""

from collections.abc import Callable

from scheduler.errors import Refusal
from scheduler.service.caller import Caller
from storage import definitions, requests
from storage.database import Tx


def once(tx: Tx, caller: Caller, arguments: object, change: Callable[[], int], key: str | None = None) -> int:
    """The id of what `change` makes, or made the first time. `key` is the caller's own idempotency key."""
    name = f"key:{definitions.digest(ascii(key))}" if key else caller.request
    if name is None:
        return change()
    fingerprint = definitions.digest(ascii(arguments))
    if earlier := requests.recall(tx, caller.id, name):
        if earlier[0] != fingerprint:
            raise Refusal("This idempotency_key was used with other arguments. Send those again, or use a new key.")
        return earlier[1]
    result = change()
    requests.remember(tx, caller.id, name, fingerprint, result)
    return result
