"""Sending one message through Apprise, as plain text that fits its channel. Apprise is slow to import, and blocks."""

import logging
import re
from bisect import bisect_left
from collections.abc import Callable
from typing import TYPE_CHECKING

from scheduler.config.secrets import Scrubber
from scheduler.errors import NotReady, Unreachable
from scheduler.workspace.board import cut

if TYPE_CHECKING:
    from apprise import NotifyBase

TIMEOUT = 30.0
MAX_ERROR = 300
# These render Markdown even in what Apprise sends them as plain text.
ALWAYS_MARKDOWN = frozenset({"Discord", "Guilded", "Mattermost"})
# @channel, <!here>, <#C123> and <users/all>; but not the @ of a mail address.
_MENTION = re.compile(r"(?<![^\W_])@(?=\S)|<(?=[!#]|users/)")
_ZERO_WIDTH_SPACE = "\u200b"

# Its messages can quote a part of a channel's URL. `send` passes them on without that.
logging.getLogger("apprise").propagate = False


def send(url: str, tone: str, title: str, body: str, link: str | None) -> None:
    """Raises NotReady if the URL is of no use, and Unreachable if the message did not arrive."""
    from apprise import Apprise, AppriseAsset

    asset = AppriseAsset(app_id="Watchbill", app_desc="Watchbill", app_url="", image_path_mask=False)
    service = Apprise.instantiate(url.strip(), asset=asset)
    if service is None or not service.enabled:
        raise NotReady(
            "Apprise cannot use its URL. Correct it under [channels], or install the package that its service needs."
        )
    title, body = _fit(service, title, body, link)
    with Apprise(service, asset=asset).notify(body, title, tone, body_format="text", timeout=TIMEOUT) as result:
        if not result:
            said = " ".join(dict.fromkeys(entry.message.strip() for entry in result.logs()))
            hide = Scrubber(part for part in re.split(r"[/:@?&=,#]+", url)[1:] if len(part) >= 8)
            raise Unreachable(cut(hide(said), MAX_ERROR) or "The destination did not take it.")


def _fit(service: "NotifyBase", title: str, body: str, link: str | None) -> tuple[str, str]:
    """Only the body is cut, so that the link always arrives. Sizes are in bytes, once the text is escaped."""
    from apprise.conversion import convert_between

    convert: Callable[[str, str, str], str] = convert_between
    form = service.resolve_format("text")
    unescaped = str(service.service_name) in ALWAYS_MARKDOWN and form == "text"

    def inert(text: str) -> str:
        text = _MENTION.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)
        return convert("text", "markdown", text) if unescaped else text

    def size(text: str) -> int:
        return len(service.dialect_convert(convert("text", form, text), form).encode())

    shares_room = service.title_maxlen <= 0 or service.overflow_amalgamate_title
    title = cut(inert(title), min(service.title_maxlen or len(title) * 2, service.body_maxlen // 4))
    room = service.body_maxlen - (size(title) + len("<b></b><br />\r\n") if shares_room else 0)
    gap = "\n\n"
    if service.body_max_line_count:
        body, gap = " ".join(body.split()), " "

    def message(length: int) -> str:
        return gap.join(filter(None, (inert(cut(body, length)), link))) or title

    lengths = range(1, min(len(body), room) + 1)
    return title, message(bisect_left(lengths, True, key=lambda length: size(message(length)) > room))
