"""The ways that the core says no. Every message tells a person what happened and what to do."""


class Refusal(Exception):
    """A request that cannot be carried out as it stands. Nothing was changed."""


class NotFound(Refusal):
    """It does not exist, or the caller may not know that it does."""


class Forbidden(Refusal):
    """The caller's role does not allow it."""


class Full(Refusal):
    """A limit is reached for now; the same request may work later."""


class NotReady(Exception):
    """A model, connector or command is missing or misconfigured. Waiting will not help."""


class Unreachable(Exception):
    """A model or connector did not take the request, and may later."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Offline(Unreachable):
    """No connection could be made at all."""


class Lost(Exception):
    """A call was sent and no answer came back, so it may or may not have taken effect."""
