"""Who is calling: a program with a token, or a browser with a session that a token opened.

Every request is checked against Redis, so expiry, revocation and signing out apply at once.
"""

import hmac
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from typing import Annotated

import msgspec
from fastapi import Depends, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from loopx.actions import Caller, Role
from loopx.errors import Unavailable
from loopx.model.text import digest, one_line
from loopx.model.units import MINUTE, SECOND
from loopx.service.tokens import digest_of, find
from loopx.state import tokens
from loopx.state.store import Store
from loopx.state.tokens import Token

SESSION_SECONDS = 7 * 24 * 3600
FAILURES_A_MINUTE = 20
_bearer = HTTPBearer(scheme_name="token", description="`loopx token` prints it.", auto_error=False)
_ADVICE = 'Authorization: send "Bearer TOKEN", with a token from `loopx token` that is still valid'

Offered = Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]


class Access:
    """The tokens and sessions of one fleet. The server's own token is an admin's with no name."""

    def __init__(self, store: Store, own_token: str) -> None:
        self.store, self._own = store, Token("", Role.ADMIN, digest_of(own_token))

    def token(self, secret: str) -> Token | None:
        is_own = same_secret(digest_of(secret), self._own.digest)
        return self._own if is_own else find(self.store, secret)

    def start_session(self, name: str, token: Token) -> str:
        """Store a session, and return the value of its cookie."""
        facts = msgspec.json.encode((token.name, token.name or name, secrets.token_hex(16)))
        cookie = urlsafe_b64encode(facts).decode().rstrip("=")
        tokens.start_session(self.store, _session_id(cookie, token), SESSION_SECONDS * SECOND)
        return cookie

    def session(self, cookie: str) -> tuple[Caller, str] | None:
        """The caller of a live session, and the session's id."""
        try:
            facts = urlsafe_b64decode(f"{cookie}==")
            token_name, name, csrf = msgspec.json.decode(facts, type=tuple[str, str, str])
        except (ValueError, msgspec.DecodeError):
            return None
        token = tokens.live(self.store, token_name) if token_name else self._own
        if token and tokens.has_session(self.store, session_id := _session_id(cookie, token)):
            return Caller(name, token.role, csrf), session_id
        return None


def _session_id(cookie: str, token: Token) -> str:
    """Digest the whole cookie with its token, so that a change to either ends the session."""
    return digest_of(f"{token.digest} {cookie}")


def same_secret(offered: str, expected: str) -> bool:
    return hmac.compare_digest(digest_of(offered), digest_of(expected))


def access_of(request: Request) -> Access:
    access: Access = request.app.state.access
    return access


def cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, and two fleets on a machine have two sessions."""
    return f"loopx_session_{digest(request.headers.get('host', ''), 8)}"


def refusal(request: Request, advice: str = _ADVICE) -> HTTPException:
    """Count a wrong secret against its sender, and answer 401, or 429 after too many.

    Only wrong secrets come here, so nobody can lock a right one out.
    """
    sender = request.client.host if request.client else ""
    if tokens.count_failure(access_of(request).store, sender, MINUTE) > FAILURES_A_MINUTE:
        advice = "Too many wrong tokens have come from this address. Check yours, and wait a minute"
        return HTTPException(429, advice, {"Retry-After": "60"})
    return _unknown(advice)


def require_token(request: Request, offered: Offered) -> Caller:
    """The caller of the API. Only the server's own token may say who it acts for."""
    if offered is None:
        raise _unknown()
    if (token := access_of(request).token(offered.credentials)) is None:
        raise refusal(request)
    # Headers arrive as Latin-1, and are nearly always sent as UTF-8.
    said = request.headers.get("x-loopx-actor", "").encode("latin-1").decode(errors="replace")
    return Caller(token.name or one_line(said, 100) or "http", token.role)


def require_session(request: Request) -> Caller:
    if (session := _session(request)) is None:
        raise _unknown("Your session has ended. Sign in again")
    return session[0]


def require_reader(request: Request, offered: Offered) -> Caller:
    """For what only shows something, either a session or a token will do."""
    return session[0] if (session := _session(request)) else require_token(request, offered)


def session_of(request: Request) -> Caller | None:
    """Who is signed in, for drawing a page. Nobody, while Redis cannot say."""
    with suppress(Unavailable, HTTPException):
        return require_session(request)
    return None


def sign_in(request: Request, response: Response, secret: str, name: str) -> None:
    """Start a session and set its cookie, or raise 401 or 429. A named token ignores `name`."""
    access = access_of(request)
    if (token := access.token(secret.strip())) is None:
        raise refusal(request, "That token is wrong, or has expired or been revoked")
    response.set_cookie(
        cookie_name(request),
        access.start_session(one_line(name, 60) or "web", token),
        max_age=SESSION_SECONDS,
        httponly=True,
        samesite="lax",  # So that a link in a notification opens signed in.
        secure="https" in (request.url.scheme, request.headers.get("x-forwarded-proto")),
    )


def sign_out(request: Request, response: Response) -> None:
    if session := _session(request):
        tokens.end_session(access_of(request).store, session[1])
    response.delete_cookie(cookie_name(request))


def _session(request: Request) -> tuple[Caller, str] | None:
    """Redis is asked once for each request, even if that fails."""
    if not hasattr(request.state, "session"):
        request.state.session = None
        request.state.session = access_of(request).session(
            request.cookies.get(cookie_name(request), "")
        )
    session: tuple[Caller, str] | None = request.state.session
    return session


def _unknown(advice: str = _ADVICE) -> HTTPException:
    return HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
