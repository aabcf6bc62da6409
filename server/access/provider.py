"""What the MCP SDK's OAuth handlers need from us. They parse requests and check PKCE; the store decides the rest."""

import base64
import hmac
import math
import re
from dataclasses import dataclass
from urllib.parse import unquote

from mcp.server.auth.middleware.client_auth import AuthenticationError, ClientAuthenticator
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    AuthorizeError,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    RegistrationError,
    TokenError,
)
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from starlette.requests import Request

from scheduler.errors import Refusal
from scheduler.service import oauth
from scheduler.service.caller import Caller
from scheduler.service.core import Core
from server.access.clients import Client
from server.access.issuer import Issuer
from storage import access, oauth_clients
from storage.access import Purpose

CONSENT_PATH = "/consent"
S256_CHALLENGE = re.compile(r"[A-Za-z0-9_-]{43}")


class Terms(AuthorizationParams):
    """A client's request, which travels with the consent page's ticket, the code and the tokens."""

    client_id: str
    scopes: list[str]


@dataclass(frozen=True)
class Provider(OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]):
    core: Core
    issuer: Issuer
    admin: Caller | None = None  # who is asked, on the way to the consent page

    async def get_client(self, client_id: str) -> Client | None:
        stored = await self.core.store.read(oauth_clients.get, client_id) if client_id.isprintable() else None
        return Client.model_validate_json(stored) if stored else None

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        secret = client_info.client_secret
        try:
            client = Client.admit(client_info, access.digest(secret) if secret else None)
        except Refusal as refusal:
            raise RegistrationError("invalid_redirect_uri", str(refusal)) from refusal
        await self.remember(client)

    async def remember(self, client: Client) -> None:
        await self.core.store.write(oauth_clients.put, client.client_id, client.model_dump_json(exclude_none=True))

    async def authorize(self, client: OAuthClientInformationFull, params: AuthorizationParams) -> str:
        if self.admin is None:
            raise AuthorizeError("access_denied", "No admin is signed in.")
        if not self.issuer.serves(params.resource):
            raise AuthorizeError("invalid_target", f"The only resource here is {self.issuer.audience}.")
        if not S256_CHALLENGE.fullmatch(params.code_challenge):
            raise AuthorizeError("invalid_request", "code_challenge must be an unpadded base64url SHA-256.")
        terms = Terms(client_id=client.client_id, **params.model_dump())
        return f"{CONSENT_PATH}/{await self.core.store.write(oauth.ask, self.admin, terms.model_dump_json())}"

    async def load_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: str
    ) -> AuthorizationCode | None:
        terms = await self._terms(Purpose.CODE, authorization_code)
        # The store has already judged its age, by the core's clock.
        return AuthorizationCode(code=authorization_code, expires_at=math.inf, **terms.model_dump()) if terms else None

    async def load_refresh_token(self, client: OAuthClientInformationFull, refresh_token: str) -> RefreshToken | None:
        terms = await self._terms(Purpose.REFRESH, refresh_token)
        return RefreshToken(token=refresh_token, client_id=terms.client_id, scopes=terms.scopes) if terms else None

    async def load_access_token(self, token: str) -> AccessToken | None:
        terms = await self._terms(Purpose.ACCESS, token)
        return AccessToken(token=token, client_id=terms.client_id, scopes=terms.scopes) if terms else None

    async def exchange_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: AuthorizationCode
    ) -> OAuthToken:
        return await self._trade(Purpose.CODE, authorization_code.code, authorization_code.scopes)

    async def exchange_refresh_token(
        self, client: OAuthClientInformationFull, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        return await self._trade(Purpose.REFRESH, refresh_token.token, scopes)

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        await self.core.store.write(oauth.disconnect, token.token)

    async def _terms(self, purpose: Purpose, token: str) -> Terms | None:
        found = await self.core.store.read(access.find, purpose, token)
        return Terms.model_validate_json(found.terms) if found else None

    async def _trade(self, purpose: Purpose, token: str, scopes: list[str]) -> OAuthToken:
        tokens = await self.core.store.write(oauth.trade, purpose, token, self.issuer.audience)
        if tokens is None:
            raise TokenError("invalid_grant", "It was already used, or is for another address. Connect again.")
        return OAuthToken(
            access_token=tokens.access,
            refresh_token=tokens.refresh,
            expires_in=int(oauth.ACCESS_LIFETIME),
            scope=" ".join(scopes),
        )


class Authenticator(ClientAuthenticator):
    """Checks a client's secret against its hash, whether it comes in the form or in a Basic header."""

    async def authenticate_request(self, request: Request) -> OAuthClientInformationFull:
        client = await super().authenticate_request(request)
        if isinstance(client, Client) and client.secret_hash:
            secret = (await request.form()).get("client_secret") or _basic_password(request)
            if not hmac.compare_digest(access.digest(str(secret)), client.secret_hash):
                raise AuthenticationError("The client_secret is missing or wrong.")
        return client


def _basic_password(request: Request) -> str:
    try:
        pair = base64.b64decode(request.headers.get("authorization", "").removeprefix("Basic ")).decode()
    except ValueError as error:
        raise AuthenticationError("The Authorization header is not valid Basic authentication.") from error
    return unquote(pair.partition(":")[2])
