"""Making, listing and revoking named tokens, and finding the one that a caller offers."""

import hmac
import re
import secrets

from loopx.control_plane.goals.document import Document, time_or_none
from loopx.errors import BadInput, NotFound, Refused
from loopx.model.goal import BY_EXPIRY, FROM_FILE, FROM_HOST, FROM_LOOPX
from loopx.model.text import digest, one_line
from loopx.model.units import Millis, format_time
from loopx.state import tokens
from loopx.state.store import Store
from loopx.state.tokens import Role, Token


def role_named(name: object) -> Role:
    if name not in list(Role):
        raise BadInput.at("role", f"use one of {', '.join(Role)}")
    return Role(str(name))


def digest_of(secret: str) -> str:
    """A plain hash is enough, since a named token has 192 random bits."""
    return digest(secret.encode(errors="backslashreplace"), 64)


def create(store: Store, name: str, role: Role, lasts: Millis | None, by: str) -> Document:
    if name in (FROM_FILE, FROM_HOST, FROM_LOOPX, BY_EXPIRY):
        raise BadInput.at("name", f'the history uses "{name}" for LoopX itself. Choose another')
    if lasts == 0:
        raise BadInput.at("expires", 'must be longer than 0, such as "90 days"')
    secret, now = f"loopx_{name}_{secrets.token_hex(24)}", store.recent_now()
    token = Token(name, role, digest_of(secret), now, by, lasts and now + lasts)
    if not tokens.add(store, token):
        advice = f"Choose another, or first: loopx token revoke {name}"
        raise Refused.at("name", f'a token has the name "{name}". {advice}')
    return {**_document(token, now), "token": secret}


def listed(store: Store) -> list[Document]:
    return [_document(token, store.now()) for token in tokens.all_tokens(store)]


def revoke(store: Store, name: str) -> None:
    if name not in {token.name for token in tokens.all_tokens(store)}:
        problem = f'no token has the name "{one_line(name)}". See: loopx token list'
        raise NotFound.at("name", problem)
    tokens.delete(store, name)


def find(store: Store, secret: str) -> Token | None:
    """The live token that this is the secret of."""
    named = re.fullmatch(r"loopx_([\w.-]+)_[0-9a-f]{48}", secret, re.ASCII)
    token = tokens.live(store, named[1]) if named else None
    return token if token and hmac.compare_digest(token.digest, digest_of(secret)) else None


def _document(token: Token, now: Millis) -> Document:
    return {
        "name": token.name,
        "role": token.role.value,
        "created_at": format_time(token.created_at),
        "created_by": token.created_by,
        "expires_at": time_or_none(token.expires_at),
        "expired": not token.is_live(now),
    }
