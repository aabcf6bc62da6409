"""`watchbill login NAME` for a remote connector: a person signs in with a browser, once."""

import asyncio
from pathlib import Path

from mcp.client.oauth import OAuthError, OAuthUnavailableError, PreRegistrationRequiredError, authorize_in_browser

from scheduler.config.environment import Environment
from scheduler.config.settings import Connector
from scheduler.errors import NotReady, Unreachable
from scheduler.tools.endpoints import Address, Endpoint
from scheduler.tools.oauth import authorization, uses_oauth


def sign_in(name: str, connector: Connector, environment: Environment, data_dir: Path) -> None:
    """Print and open the page to sign in on, wait for the browser to come back, and store the tokens."""
    address = Endpoint.of(name, connector, environment).target
    if not isinstance(address, Address):
        raise NotReady(f"Connector '{name}' is a local program, with no sign-in. Its keys go in connectors.{name}.env.")
    if not uses_oauth(address):
        raise NotReady(f"Connector '{name}' has credentials in its `headers` or `url`. To sign in, remove them first.")
    use_a_key = f"If it takes a key, set connectors.{name}.headers instead."
    try:
        asyncio.run(authorization(name, address.url, data_dir, authorize_in_browser).authorize())
    except OAuthUnavailableError as error:
        raise Unreachable(f"Could not sign in to '{name}': {error}. Try again later.") from error
    except PreRegistrationRequiredError as error:
        raise NotReady(f"Connector '{name}' does not let new applications register. {use_a_key}") from error
    except OAuthError as error:
        raise NotReady(f"Could not sign in to '{name}': {error}. {use_a_key}") from error
    print(f"Signed in to '{name}'. Watchbill renews this sign-in by itself.")
