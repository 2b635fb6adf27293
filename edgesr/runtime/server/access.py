"""Who may use the server."""

import hmac
import ipaddress
import re
from typing import Optional

from flask import request
from werkzeug.exceptions import Forbidden, Unauthorized

from ..common.errors import EdgesrError

TOKEN_PATTERN = r"[!-~]{8,256}"


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def check_exposure(host: str, token: Optional[str]) -> None:
    """Refuse to listen beyond this machine without a usable token."""
    make = "Set EDGESR_TOKEN or --token to a secret, such as the output of `openssl rand -hex 16`."
    if token is None and not is_loopback(host):
        raise EdgesrError(f"--host {host} lets other machines in, so it needs a token. {make}")
    if token is not None and not re.fullmatch(TOKEN_PATTERN, token):
        raise EdgesrError(f"The token needs 8 to 256 ASCII characters and no spaces. {make}")


def check_request(token: Optional[str]) -> None:
    """Raise unless the current request may go on."""
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2] != request.host:
        raise Forbidden("Pages of other sites may not use this server.")
    if token is None:
        # A hostile page can point its own name at 127.0.0.1, but it cannot hide that name.
        if not is_loopback(re.sub(r":\d+$", "", request.host)):
            raise Forbidden("Use localhost or 127.0.0.1, or start the server with a token.")
    elif not hmac.compare_digest(_offered_token().encode(), token.encode()):
        raise Unauthorized(
            "Send the token as `Authorization: Bearer TOKEN`, or as the password of any user."
        )


def _offered_token() -> str:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.strip()
    return (request.authorization and request.authorization.password) or ""
