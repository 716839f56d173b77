"""Preferences and feedback, kept by scope."""

from collections.abc import Iterable, Sequence

import msgspec

from loopx.model.fleet import Preference
from loopx.model.units import Millis
from loopx.state import codec
from loopx.state.store import Batch, Store


class _Record(msgspec.Struct):
    schema: int
    preference: Preference


def save(store: Store, preference: Preference, *, only_new: bool = False) -> None:
    """With `only_new`, raises Conflict if it exists."""
    key, record = (
        store.keys.preferences(preference.scope),
        _Record(codec.PREFERENCE_SCHEMA, preference),
    )
    batch = Batch().write("HSET", key, preference.id, codec.encode(record))
    if only_new:
        batch.expect(key, preference.id, None)
    store.run(batch.write("SADD", store.keys.scopes, preference.scope))


def delete(store: Store, preferences: Iterable[Preference]) -> None:
    batch = Batch()
    for preference in preferences:
        batch.write("HDEL", store.keys.preferences(preference.scope), preference.id)
    store.run(batch)


def stored(store: Store, scopes: Sequence[str] | None = None) -> list[Preference]:
    """Expired ones too, oldest first."""
    if scopes is None:
        scopes = [scope.decode() for scope in store.fetch("SMEMBERS", store.keys.scopes)]
    batch = Batch()
    ask_for(batch, store, scopes)
    return _decoded(store.run(batch).results)


def ask_for(batch: Batch, store: Store, scopes: Sequence[str]) -> None:
    for scope in scopes:
        batch.read("HVALS", store.keys.preferences(scope))


def live(results: Iterable[list[bytes]], now: Millis) -> list[Preference]:
    """From the results of `ask_for`."""
    return [preference for preference in _decoded(results) if preference.is_live(now)]


def _decoded(results: Iterable[list[bytes]]) -> list[Preference]:
    records = (msgspec.json.decode(raw, type=_Record) for scope in results for raw in scope)
    return sorted((record.preference for record in records), key=lambda each: each.at)
