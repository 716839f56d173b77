"""Who may come in: programs with the token, and browsers with a session made from it."""

import hmac
import secrets
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated

import msgspec
from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from loopx.model.text import digest

SESSION_SECONDS = 7 * 24 * 3600
_bearer = HTTPBearer(scheme_name="token", description="`loopx token` prints it.", auto_error=False)


class Session(msgspec.Struct, frozen=True, array_like=True):
    name: str
    csrf: str
    """Random. Every form repeats it, which another site cannot do."""
    expires_at: int


class Access:
    """Sessions are signed, not stored: they outlast a restart, and a new token ends them all."""

    def __init__(self, token: str) -> None:
        self._token = token
        self._ended: set[str] = set()

    def is_token(self, offered: str) -> bool:
        return same_secret(offered, self._token)

    def start_session(self, name: str) -> str:
        """The value of its cookie."""
        session = Session(name, secrets.token_hex(16), int(time.time()) + SESSION_SECONDS)
        payload = urlsafe_b64encode(msgspec.json.encode(session)).decode().rstrip("=")
        return f"{payload}.{self._signature(payload)}"

    def session(self, cookie: str) -> Session | None:
        payload, _, signature = cookie.partition(".")
        if not same_secret(signature, self._signature(payload)):
            return None
        session = msgspec.json.decode(urlsafe_b64decode(f"{payload}=="), type=Session)
        is_live = time.time() < session.expires_at and session.csrf not in self._ended
        return session if is_live else None

    def end_session(self, session: Session) -> None:
        self._ended.add(session.csrf)

    def _signature(self, payload: str) -> str:
        return hmac.digest(_bytes(self._token), _bytes(f"session/{payload}"), "sha256").hex()


def same_secret(offered: str, expected: str) -> bool:
    return hmac.compare_digest(_bytes(offered), _bytes(expected))


def access_of(request: Request) -> Access:
    access: Access = request.app.state.access
    return access


def cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, and two fleets on a machine have two sessions."""
    return f"loopx_session_{digest(request.headers.get('host', ''), 8)}"


def session_of(request: Request) -> Session | None:
    return access_of(request).session(request.cookies.get(cookie_name(request), ""))


async def has_token(
    request: Request, offered: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> bool:
    return offered is not None and access_of(request).is_token(offered.credentials)


async def require_token(allowed: Annotated[bool, Depends(has_token)]) -> None:
    if not allowed:
        advice = 'Authorization: send "Bearer TOKEN", with the token that `loopx token` prints'
        raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})


async def require_reader(request: Request, allowed: Annotated[bool, Depends(has_token)]) -> None:
    """For what only shows something, a browser's session will do."""
    await require_token(allowed or session_of(request) is not None)


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
