"""Sign in with ChatGPT, so that runs draw on a ChatGPT plan. The tokens live in one private file."""

import asyncio
import os
import socket
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import httpx2
from pydantic import TypeAdapter, ValidationError
from pydantic_ai.exceptions import ModelAPIError, UserError
from pydantic_ai.providers.openai_chatgpt import (
    OpenAIChatGPTCredentials,
    OpenAIChatGPTOAuthFlow,
    OpenAIChatGPTProvider,
)

from scheduler.agent.providers import CHATGPT_TOKENS, chatgpt_sign_in
from scheduler.config.secrets import note_sign_in
from scheduler.errors import NotReady, Unreachable

SIGN_IN_SECONDS = 600

_TOKENS = TypeAdapter(OpenAIChatGPTCredentials)


@dataclass(frozen=True, slots=True)
class TokenFile:
    path: Path

    async def load(self) -> OpenAIChatGPTCredentials:
        try:
            return _TOKENS.validate_json(chatgpt_sign_in(self.path.parent))
        except ValidationError:
            raise NotReady(f"{self.path} holds no ChatGPT sign-in. Run `watchbill login chatgpt`.") from None

    async def save(self, credentials: OpenAIChatGPTCredentials) -> None:
        stored = _TOKENS.dump_json(credentials)
        note_sign_in(CHATGPT_TOKENS, stored.decode())
        await asyncio.to_thread(self._replace, stored)

    def _replace(self, content: bytes) -> None:
        # A refresh token works once, so a torn or lost write would end the sign-in.
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.path.parent, delete=False) as draft:  # mode 0600
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
        Path(draft.name).replace(self.path)


@cache
def provider(data_dir: Path) -> OpenAIChatGPTProvider:
    """One for all of a folder's models: two would each spend the same refresh token."""
    return OpenAIChatGPTProvider(credential_source=TokenFile(data_dir / CHATGPT_TOKENS))


async def sign_in(data_dir: Path, show: Callable[[str, int], None]) -> None:
    """`show` gets the page that the person must open, and the local port to which it will send them back."""
    tokens = TokenFile(data_dir / CHATGPT_TOKENS)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    flow = OpenAIChatGPTOAuthFlow(app_name="Watchbill", redirect_uri=f"http://127.0.0.1:{port}/auth/callback")
    show(flow.authorization_url(), port)
    try:
        async with asyncio.timeout(SIGN_IN_SECONDS):
            credentials = await flow.exchange_code_from_callback()
    except TimeoutError:
        raise NotReady(f"Nobody signed in within {SIGN_IN_SECONDS // 60} minutes. Try again.") from None
    except (UserError, ModelAPIError) as error:
        raise NotReady(f"ChatGPT did not sign you in. {error}") from error
    except httpx2.TransportError as error:
        raise Unreachable(f"ChatGPT could not be reached ({error!r}). Try again.") from error
    if not credentials.plan_usage_granted:
        raise NotReady("You signed in, but did not let Watchbill use your ChatGPT plan. Try again, and allow that.")
    await tokens.save(credentials)
