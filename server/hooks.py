"""The route that webhook senders call."""

import logging
from functools import partial

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from scheduler.errors import NotFound, NotReady
from scheduler.service.core import Core
from scheduler.triggers.intake import Intake, Receipt
from scheduler.triggers.payloads import MAX_BYTES, TooLarge
from scheduler.triggers.signatures import Unauthentic
from scheduler.triggers.webhooks import Reason
from storage.runs import label

log = logging.getLogger(__name__)
TURNED_AWAY = {NotFound: 404, TooLarge: 413, Unauthentic: 401}
REFUSED = {Reason.UNREADABLE: 400, Reason.SCHEMA: 422, Reason.QUEUE_FULL: 429}
LATER = {"Retry-After": "60"}
NO_SECRET = (
    "This webhook's secret is not set up, so nothing was accepted. Its owner can see why with `watchbill doctor`."
)


def routes(core: Core) -> list[Route]:
    intake = Intake(core.store, core.clock.now)

    async def deliver(request: Request) -> Response:
        token, headers = request.path_params["token"], dict(request.headers.items())
        try:
            return _answer(await intake.receive(token, headers, partial(_body, request), core.environment, core.scrub))
        except (NotFound, TooLarge, Unauthentic) as error:
            return JSONResponse({"error": str(error)}, TURNED_AWAY[type(error)])
        except NotReady as error:
            log.warning("A delivery was turned away. %s", error)
            return JSONResponse({"error": NO_SECRET}, 503, LATER)

    return [Route(path, deliver, methods=["POST"]) for path in ("/hooks/{token}", "/hooks/{token}/")]


async def _body(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) > MAX_BYTES:
        raise TooLarge
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BYTES:
            raise TooLarge
    return bytes(body)


def _answer(receipt: Receipt) -> Response:
    answer = {"status": receipt.verdict, "run_id": label(receipt.run_id) if receipt.run_id else None}
    if receipt.challenge:
        return JSONResponse(answer | {"challenge": receipt.challenge})
    if receipt.objection is None:
        return JSONResponse(answer)
    reason, message = receipt.objection.reason, receipt.objection.message
    if reason in REFUSED:
        return JSONResponse({"error": message}, REFUSED[reason], LATER if reason is Reason.QUEUE_FULL else None)
    # The message may quote the owner's condition, which is not the sender's to read.
    return JSONResponse(answer | {"reason": reason})
