"""What a failed request to a model means: wait (Unreachable), correct the set-up (NotReady) or give up (Rejected)."""

from urllib.parse import urlsplit

from pydantic_ai import exceptions

from scheduler.agent.conversation import Rejected
from scheduler.agent.providers import Access
from scheduler.config.providers import PROVIDERS
from scheduler.errors import NotReady, Offline, Unreachable

MAX_QUOTED_CHARACTERS = 500
PASSING_STATUSES = (408, 409, 429)
REVOKED = "the grant was rejected"  # only its words tell a revoked sign-in from an outage of the token server


def explain(error: Exception, access: Access) -> Exception:
    if isinstance(error, NotReady):
        return NotReady(str(error))
    if isinstance(error, exceptions.UserError):
        return NotReady(f"The model {access} cannot be used this way ({quote(error, access)}).")
    if not isinstance(error, exceptions.ModelAPIError) or isinstance(error, exceptions.ModelInvalidResponseError):
        said = quote(error, access)
        return Rejected(f"The answer of {access} could not be read ({said}). Check its provider and base_url.")

    status = error.status_code if isinstance(error, exceptions.ModelHTTPError) else 0
    said = quote(f"HTTP {status}, {_reason(error.body)}" if status else error, access)
    if isinstance(error, exceptions.ModelQuotaExceededError) or status == 402:
        return NotReady(f"The account behind {access} is out of credit or quota ({said}). Top it up.")
    if isinstance(error, exceptions.ModelAuthenticationError) or status in (401, 403) or REVOKED in str(error):
        command = PROVIDERS[access.provider].sign_in
        cure = f"Run `{command}`." if command else f"Check {access.key_source}."
        return NotReady(f"The model {access} did not accept the credentials ({said}). {cure}")
    if isinstance(error, exceptions.ModelNotFoundError) or status == 404:
        return NotReady(f"The model {access} was not found ({said}). Check its name, and its base_url if it has one.")
    if isinstance(error, exceptions.ModelContextWindowExceededError):
        return Rejected(f"The run no longer fits the context of {access} ({said}). Give it less to read.")
    if status not in PASSING_STATUSES and (isinstance(error, exceptions.ModelRequestRejectedError) or 0 < status < 500):
        return Rejected(f"The model {access} refused the request ({said}).")
    if isinstance(error, exceptions.ModelConnectionError) and error.phase == "connect":
        server = f" at {urlsplit(access.url).netloc.rpartition('@')[2]}" if access.url else ""
        return Offline(f"No connection could be made to the model {access}{server}. Is it running, and the network up?")
    return Unreachable(f"The model {access} is not answering ({said}).", error.retry_after)


def quote(said: object, access: Access) -> str:
    """A provider's own words, which may repeat the key or be a whole web page."""
    text = str(said).replace(access.key, "[key]") if access.key else str(said)
    return " ".join(text[:MAX_QUOTED_CHARACTERS].split()).rstrip(".")


def _reason(body: object) -> object:
    """The sentence inside an error's JSON, where providers nest it as {"error": {"message": ...}}."""
    for key in ("error", "message"):
        if isinstance(body, dict):
            body = body.get(key, body)
    return body or "no reason given"
