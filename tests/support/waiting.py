"""Waiting on conditions. The patience only ends a test that has already failed."""

import asyncio
import inspect
import time
from contextlib import suppress

import psutil

PATIENCE = 45.0
PAUSE = 0.01


def until(condition, patience=PATIENCE):
    """Block until `condition()` gives something true, and return that."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"This never came true: {_source(condition)}"
        time.sleep(PAUSE)
    return value


async def eventually(condition, patience=PATIENCE):
    """`until` for an event loop. The condition may be asynchronous."""
    deadline = time.monotonic() + patience
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"This never came true: {_source(condition)}"
        await asyncio.sleep(PAUSE)


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def _source(condition):
    return inspect.getsource(condition).strip() if inspect.isfunction(condition) else repr(condition)
