"""Wake-ups. Nothing polls the database: a commit tells those who wait."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


class Signals:
    def __init__(self) -> None:
        self._listeners: dict[str, list[Callable[[], object]]] = {}

    @property
    def topics(self) -> list[str]:
        """Those that somebody listens to."""
        return list(self._listeners)

    def publish(self, topics: Iterable[str]) -> None:
        for topic in topics:
            for listener in tuple(self._listeners.get(topic, ())):
                listener()

    @contextmanager
    def listen(self, topic: str, listener: Callable[[], object]) -> Iterator[None]:
        listeners = self._listeners.setdefault(topic, [])
        listeners.append(listener)
        try:
            yield
        finally:
            listeners.remove(listener)
            if not listeners:
                del self._listeners[topic]

    @contextmanager
    def watch(self, topic: str) -> Iterator[asyncio.Event]:
        """An event that each commit signalling `topic` sets. Watch first, then read, and nothing is missed."""
        event = asyncio.Event()
        with self.listen(topic, event.set):
            yield event
