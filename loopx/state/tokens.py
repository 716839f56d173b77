"""Named tokens, the page's sessions and failed sign-ins. No secret is stored, only its digest."""

import os
from enum import StrEnum

import msgspec
from msgspec import Struct

from loopx.model.units import Millis
from loopx.state.codec import encode
from loopx.state.store import Batch, Store

FAILURES_KEPT = 1000


class Role(StrEnum):
    """Each role may do all that the ones before it may."""

    VIEWER = "viewer"
    APPROVER = "approver"
    OPERATOR = "operator"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(other)


class Token(Struct, frozen=True, omit_defaults=True):
    name: str
    role: Role
    digest: str
    created_at: Millis = 0
    created_by: str = ""
    expires_at: Millis | None = None

    def is_live(self, now: Millis) -> bool:
        return self.expires_at is None or now < self.expires_at


_decode = msgspec.json.Decoder(Token).decode


def add(store: Store, token: Token) -> bool:
    """Store a token, or return False if another has its name."""
    key, raw = store.keys.tokens, encode(token)
    batch = Batch().write("HSETNX", key, token.name, raw).read("HGET", key, token.name)
    return bool(store.run(batch).results[0] == raw)


def live(store: Store, name: str) -> Token | None:
    """The token of that name, unless it has expired or been revoked."""
    reply = store.run(Batch().read("HGET", store.keys.tokens, name))
    token = _decode(reply.results[0]) if reply.results[0] else None
    return token if token and token.is_live(reply.now) else None


def all_tokens(store: Store) -> list[Token]:
    return sorted(map(_decode, store.fetch("HVALS", store.keys.tokens)), key=lambda t: t.name)


def delete(store: Store, name: str) -> None:
    store.run(Batch().write("HDEL", store.keys.tokens, name))


def start_session(store: Store, digest: str, lasts: Millis) -> None:
    store.run(Batch().do("remember", store.keys.sessions, digest, lasts))


def has_session(store: Store, digest: str) -> bool:
    reply = store.run(Batch().read("ZSCORE", store.keys.sessions, digest))
    return reply.results[0] is not None and reply.now < float(reply.results[0])


def end_session(store: Store, digest: str) -> None:
    store.run(Batch().write("ZREM", store.keys.sessions, digest))


def count_failure(store: Store, sender: str, window: Millis) -> int:
    """Record a failed attempt, and return how many this sender has made within the window."""
    key, prefix = store.keys.sign_in_failures, f"{sender} "
    batch = Batch().do("remember", key, prefix + os.urandom(6).hex(), window)
    batch.write("ZREMRANGEBYRANK", key, 0, -FAILURES_KEPT - 1).read("ZRANGE", key, 0, -1)
    return sum(each.startswith(prefix.encode()) for each in store.run(batch).results[0])
