"""Removing ended goals. The ledger keeps a tombstone, by which each site then clears its files."""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from loopx.control_plane.goals.document import Document
from loopx.errors import WorkspaceError
from loopx.model.action import Standing
from loopx.model.units import HOUR, Millis
from loopx.model.workspace import Branch
from loopx.process.runner import LeasedRunner
from loopx.service.worker.placement import own_folder
from loopx.settings import Settings
from loopx.state import fleet, tombstones
from loopx.state.codec import encode
from loopx.state.ledger import Ledger
from loopx.state.store import Conflict
from loopx.state.tombstones import Tombstone
from loopx.workspaces import files
from loopx.workspaces.factory import branch_for, clear_folder
from loopx.workspaces.location import Kind, locate

BATCH = 100
PAUSE_SECONDS = 5

logger = logging.getLogger(__name__)


class Kept(Struct, frozen=True):
    goal_id: str
    what: str
    reason: str


class Pruning(Struct):
    """What one run did, or would do."""

    dry_run: bool = False
    pruned: list[str] = []
    removed: list[str] = []
    kept: list[Kept] = []


def prune(ledger: Ledger, age: Millis, *, dry_run: bool, force: bool) -> Document:
    """Prune every goal that ended `age` ago, and clear what earlier prunings left on this site."""
    done, until = Pruning(dry_run), ledger.store.recent_now() - age
    cleared = set()
    for goal_id, tombstone in chain(
        _bury_ended(ledger, until, done, force=force),
        _force_earlier(ledger, until, done) if force else (),
        _left_here(ledger),
    ):
        if goal_id not in cleared:
            cleared.add(goal_id)
            _clear(ledger, goal_id, tombstone, done)
    document: Document = msgspec.to_builtins(done)
    return document


class Pruner:
    """A worker's share: it applies LOOPX_RETENTION, and clears its site after anyone's pruning."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._swept_at = 0
        """The count of changes to tombstones when this site last had nothing left to clear."""
        self._kept: set[tuple[str, Tombstone]] = set()

    def step(self) -> Pruning:
        """Do one bounded batch."""
        ledger, done = self._ledger, Pruning()
        if (age := ledger.store.settings.retention) is not None:
            ended = _bury_ended(ledger, ledger.store.now() - age, done, force=False)
            self._clear_batch(ended, done)
        if (changes := tombstones.changes(ledger.store)) != self._swept_at:
            left = (each for each in _left_here(ledger) if each not in self._kept)
            if self._clear_batch(left, done) < BATCH:
                self._swept_at = changes
        if done.pruned:
            logger.info("Pruned %s", ", ".join(done.pruned))
        for kept in done.kept:
            logger.info("Kept %s of the pruned goal %s: %s", kept.what, kept.goal_id, kept.reason)
        return done

    def _clear_batch(self, buried: Iterator[tuple[str, Tombstone]], done: Pruning) -> int:
        count = 0
        for goal_id, tombstone in islice(buried, BATCH):
            count, before = count + 1, len(done.kept)
            _clear(self._ledger, goal_id, tombstone, done)
            if len(done.kept) > before:
                self._kept.add((goal_id, tombstone))
        return count


def _bury_ended(
    ledger: Ledger, until: Millis, done: Pruning, *, force: bool
) -> Iterator[tuple[str, Tombstone]]:
    """Replace each goal that had ended by then with its tombstone, unless it has just changed."""
    indexes = map(ledger.keys.standing, (Standing.COMPLETE, Standing.CANCELLED))
    batches = chain(*(fleet.batches_of_ids(ledger.store, index, 0, until) for index in indexes))
    for snapshot in chain.from_iterable(map(ledger.read_many, batches)):
        goal = snapshot.goal
        if goal is None or not goal.state.status.has_ended or goal.turns:
            continue
        tombstone, monitors = Tombstone.of(goal, forced=force), [m.id for m in goal.monitors]
        if tombstone.ended_at > until:
            continue
        if not done.dry_run:
            try:
                ledger.remove(goal.id, snapshot.revision, monitors, None, encode(tombstone))
            except Conflict:
                continue
            tombstones.announce(ledger.store)
        done.pruned.append(goal.id)
        yield goal.id, tombstone


def _force_earlier(ledger: Ledger, until: Millis, done: Pruning) -> Iterator[tuple[str, Tombstone]]:
    """Let every site delete what it kept of goals that were pruned before."""
    for goal_id, tombstone in tombstones.scan(ledger.store):
        if not tombstone.forced and tombstone.ended_at <= until:
            forced = replace(tombstone, forced=True)
            if not done.dry_run:
                tombstones.save(ledger.store, goal_id, forced)
            yield goal_id, forced


def _left_here(ledger: Ledger) -> Iterator[tuple[str, Tombstone]]:
    """The pruned goals that still have a folder or run files on this site."""
    settings = ledger.store.settings
    folders = {folder.name for folder in _workspaces(settings).glob("*-*")}
    with_runs = {folder.name for folder in (settings.runtime_root / "goals").glob("*")}
    named = {name.rpartition("-")[0] for name in folders} | with_runs
    goal_ids = iter(sorted(name for name in named if name.isascii()))
    while batch := list(islice(goal_ids, 500)):
        for goal_id, tombstone in tombstones.read(ledger.store, batch).items():
            has_folder = own_folder(settings, tombstone.as_goal(goal_id)).name in folders
            if has_folder or (goal_id in with_runs and ledger.status(goal_id) is None):
                yield goal_id, tombstone


def _clear(ledger: Ledger, goal_id: str, tombstone: Tombstone, done: Pruning) -> None:
    """Remove a pruned goal's run files, folder and spare refs, as far as this site has them."""
    settings = ledger.store.settings
    # A goal that has been added again under this id shares its run files and refs.
    is_gone = goal_id in done.pruned[-1:] or ledger.status(goal_id) is None
    runs = settings.runtime_root / "goals" / goal_id
    own = own_folder(settings, tombstone.as_goal(goal_id))
    try:
        with files.plain_errors(), _one_at_a_time(settings):
            if is_gone:
                _remove(runs, done)
            _clear_workspace(settings, goal_id, tombstone, own, done, with_refs=is_gone)
    except WorkspaceError as error:
        done.kept.append(Kept(goal_id, str(own), str(error)))


def _clear_workspace(
    settings: Settings,
    goal_id: str,
    tombstone: Tombstone,
    own: Path,
    done: Pruning,
    *,
    with_refs: bool,
) -> None:
    spec, runner, force = tombstone.as_goal(goal_id).spec, LeasedRunner(HOUR), tombstone.forced
    try:
        location = locate(goal_id, spec, own)
    except WorkspaceError:
        if force:
            _remove(own, done)
        elif own.exists():
            done.kept.append(Kept(goal_id, str(own), "its workspace has gone, so this may be all"))
        return
    branch = branch_for(location, spec, runner, settings) if with_refs else None
    # A URL's refs are reached through a copy in the folder, which only `force` fetches again.
    # A local goal's come last, as clearing its folder can set edits aside.
    is_remote = location.kind is Kind.REMOTE
    if branch and is_remote and (own.exists() or (force and not done.dry_run)):
        _drop_refs(branch, goal_id, force, done)
    if own.exists():
        if not done.dry_run:
            reason = clear_folder(location, spec, runner, settings, force=force)
        elif location.kind is Kind.FRESH and not force and any(location.top.glob("*")):
            reason = f"its work is only in {location.top}"
        else:
            reason = ""
        if reason:
            done.kept.append(Kept(goal_id, str(own), reason))
        else:
            done.removed.append(str(own))
    if branch and not is_remote:
        _drop_refs(branch, goal_id, force, done)


def _drop_refs(branch: Branch, goal_id: str, force: bool, done: Pruning) -> None:
    refs = branch.spare_refs()
    spare = [ref for ref, is_on_a_branch in refs.items() if is_on_a_branch or force]
    if spare and not done.dry_run:
        branch.drop_refs(spare)
    done.removed += spare
    done.kept += [
        Kept(goal_id, ref, "its work is on no branch") for ref in refs if ref not in spare
    ]


def _remove(folder: Path, done: Pruning) -> None:
    if folder.exists():
        if not done.dry_run:
            files.remove(folder)
        done.removed.append(str(folder))


def _workspaces(settings: Settings) -> Path:
    return settings.home / "workspaces" / settings.namespace


@contextmanager
def _one_at_a_time(settings: Settings) -> Iterator[None]:
    """Lock out the other workers and commands that share this home."""
    (folder := _workspaces(settings)).mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
