"""What a connection needs from the way that its messages travel: a program's pipes, or HTTP."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from scheduler.errors import NotReady, Unreachable
from scheduler.tools.tool import MAX_RESULT_BYTES

if TYPE_CHECKING:
    from mcp.client import Transport

# A result often travels twice, as text and as structured content, and escaping adds to both.
MAX_MESSAGE_BYTES = 3 * MAX_RESULT_BYTES
# The error that a wire puts in the place of a longer answer. No server uses this code: it is outside JSON-RPC's range.
TOO_LARGE = -20_000_413


@dataclass(frozen=True, slots=True)
class Timeouts:
    start: float = 60
    call: float = 300
    idle: float = 900
    listing: float = 300  # how long a list of tools is trusted, since not every server announces a change


class SessionExpired(Unreachable):
    """The server has forgotten our session, and so turned the request away unread."""


class Wire(Protocol):
    modes: tuple[str, ...]  # the SDK's ways to agree on a protocol version, in the order to try them

    @property
    def broken(self) -> bool: ...

    def open(self) -> "Transport": ...

    def verdict(self, error: BaseException) -> BaseException:
        """What lies behind an error of the SDK: NotReady or Unreachable if the request was certainly not taken."""

    def failure(self, what: str, *, passing: bool) -> NotReady | Unreachable:
        """The error for a connector that `what`, with all that the wire knows. `passing` if waiting may help."""
