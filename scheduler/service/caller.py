"""Who is asking, and what that lets them see and do."""

from dataclasses import dataclass
from enum import StrEnum

from scheduler.errors import Forbidden


class Role(StrEnum):
    ADMIN = "admin"
    MEMBER = "member"
    ASSISTANT = "assistant"


@dataclass(frozen=True, slots=True)
class Caller:
    id: str  # stable across connections: "owner", "stdio", "key:3"
    name: str
    role: Role
    agents: frozenset[str] | None = None  # a key or grant may narrow the exposed automations to these
    request: str | None = None  # names one request, so that sending it again changes nothing twice

    @property
    def is_person(self) -> bool:
        return self.role is not Role.ASSISTANT

    def sees(self, automation: str, exposed: bool) -> bool:
        return self.is_person or (exposed and (self.agents is None or automation in self.agents))

    def require_person(self, action: str) -> None:
        if not self.is_person:
            raise Forbidden(f"Only a person may {action}.")

    def require_admin(self, action: str) -> None:
        if self.role is not Role.ADMIN:
            raise Forbidden(f"Only an admin may {action}.")


OWNER = Caller("owner", "owner", Role.ADMIN)
