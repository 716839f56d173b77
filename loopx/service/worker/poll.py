"""A worker's answer to a monitor's hint: take its alarm, run its probe, and commit what it saw.

A quiet poll is three round trips: read, take and commit. It takes no lease, and starts no turn.
"""

import logging
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from loopx.control_plane.monitors import observations
from loopx.control_plane.monitors.observations import Polled
from loopx.errors import LoopXError, NewerFormat, Refused
from loopx.model.change import Change
from loopx.model.goal import FROM_LOOPX, Goal
from loopx.model.host import Obstacle
from loopx.model.limits import OBSERVATION_CHARS
from loopx.model.monitor import Monitor, Observation
from loopx.model.spec import MonitorSpec
from loopx.model.text import head
from loopx.model.units import MINUTE, SECOND, Millis
from loopx.probes import limits, probes
from loopx.process.environment import allowed_environment
from loopx.service.monitors import Report, apply_poll, record
from loopx.service.transitions import attempts, require_goal, try_commit
from loopx.service.worker import placement, programs
from loopx.service.worker.runtime import Runtime
from loopx.state import alarms, codec
from loopx.state.snapshot import Snapshot
from loopx.state.store import Batch, Conflict
from loopx.workspaces.location import Kind, Location

logger = logging.getLogger(__name__)

MARGIN: Millis = 5 * SECOND
"""A poll whose worker has died is made again this long after its probe's time-out."""

# Polls of one goal commit to one record. Queueing here is cheaper than conflicting in Redis.
_COMMITTING = tuple(threading.Lock() for _ in range(64))


def poll(runtime: Runtime, goal_id: str, monitor_id: str, tried: Sequence[str] = ()) -> str:
    """Poll a monitor, and say what came of it. `tried` has the sites that lack its folder."""
    job = Poll(runtime, goal_id, monitor_id, tried)
    for _ in attempts(goal_id):
        if runtime.leaving.is_set():
            break  # The next tick sends the hint again.
        try:
            return job.run(job.read())
        except Conflict:
            continue
        except codec.UNREADABLE as error:
            is_newer = isinstance(error, NewerFormat)
            if is_newer and (site := placement.other_site(runtime, (), tried, codec.SCHEMA + 1)):
                alarms.forward(runtime.store, job.alarm, site, [*tried, runtime.me.site])
                return "passed_to_another_worker"
            alarms.take(runtime.store, job.alarm, MINUTE)
            raise
    return "worker_leaving"


class Poll:
    def __init__(
        self, runtime: Runtime, goal_id: str, monitor_id: str, tried: Sequence[str]
    ) -> None:
        self._runtime, self._ledger, self._tried = runtime, runtime.ledger, tried
        self._goal_id, self._monitor_id = goal_id, monitor_id
        self.alarm = alarms.poll_alarm(goal_id, monitor_id)

    def read(self) -> Snapshot:
        """Read the goal. Raises NewerFormat, so that no probe runs for one that is misread."""
        snapshot = self._ledger.read(self._goal_id)
        codec.refuse_newer(f"the goal {self._goal_id}", snapshot.schema)
        return snapshot

    def run(self, snapshot: Snapshot) -> str:
        """Poll if it is due. Raises Conflict only before the probe has run."""
        monitor = self._live_monitor(snapshot)
        if monitor is None or snapshot.outline.polls[monitor.id] > snapshot.now:
            self._reset_alarm(snapshot)
            return "not_due"
        goal, runtime = require_goal(snapshot), self._runtime
        if observations.has_expired(monitor, snapshot.now):
            change = Change(goal, snapshot.now)
            observations.expire(change, monitor)
            if not try_commit(self._ledger, snapshot, change, None):
                raise Conflict
            return "expired"
        place = placement.find_workspace(runtime.settings, goal)
        if _may_be_elsewhere(goal, monitor.spec, place) and (
            site := placement.other_site(runtime, (), self._tried, snapshot.schema)
        ):
            alarms.forward(runtime.store, self.alarm, site, [*self._tried, runtime.me.site])
            return "passed_to_another_worker"
        if not alarms.take(runtime.store, self.alarm, monitor.spec.timeout + MARGIN):
            return "not_due"
        seen = self._probe(goal, monitor, place)
        return self._conclude(snapshot, replace(monitor), seen)

    def _probe(self, goal: Goal, monitor: Monitor, place: Location | Obstacle) -> Observation:
        spec, settings = monitor.spec, self._runtime.settings
        if isinstance(place, Obstacle):
            return Observation(error=place.problem)
        if spec.url:
            refusal = partial(limits.address_refusal, settings)
            seen = probes.probe_url(spec, monitor.etag, self._runtime.leaving.is_set, refusal)
        elif spec.command:
            seen = self._run_command(goal, spec, place)
        else:
            path = probe_folder(place, spec) / os.path.expanduser(spec.file or "")
            if programs.leaves_workspace(settings, goal, place, path):
                return Observation(error=f"{path} is a link out of the sandbox's workspace")
            if refused := limits.file_refusal(settings, path, (place.source, place.own)):
                return Observation(error=refused)
            seen = probes.probe_file(path)
        return replace(seen, text=head(seen.text, OBSERVATION_CHARS))

    def _run_command(self, goal: Goal, spec: MonitorSpec, place: Location) -> Observation:
        assert spec.command is not None
        settings, folder = self._runtime.settings, probe_folder(place, spec)
        if obstacle := programs.check_programs(settings, goal, None):
            return Observation(error=f"{obstacle.problem}. {obstacle.fix}")
        if not place.source or place.kind is Kind.REMOTE:
            with suppress(OSError):  # The probe then says that its folder is missing.
                folder.mkdir(parents=True, exist_ok=True)
        env = allowed_environment(goal.spec.host.env) | {
            "LOOPX_GOAL_ID": goal.id,
            "LOOPX_TODO_ID": self._monitor_id,
            "LOOPX_TURN_FOLDER": str(place.path),
        }
        denials: list[str] = []
        seen = probes.probe_command(
            spec.command,
            folder,
            env,
            spec.timeout,
            self._runtime.leaving.is_set,
            lambda each: programs.probe_runner(settings, goal, place, folder, each, denials.append),
        )
        # A probe that the sandbox stopped has not said "not yet": it would wait for ever, unheard.
        return Observation(error=denials[0]) if denials and not seen.succeeded else seen

    def _conclude(self, first: Snapshot, probed: Monitor, seen: Observation) -> str:
        with _COMMITTING[hash(self._goal_id) % len(_COMMITTING)]:
            snapshot, polled = self._commit(
                replace(first, now=self._ledger.store.now()), probed, seen
            )
        if polled is None:
            return "discarded"
        if not polled.changed:
            return "error" if seen.error else "quiet"
        report = Report(seen, self._monitor_id)
        try:
            record(self._ledger, snapshot, require_goal(snapshot), report, polled, execute=True)
        except LoopXError as error:
            logger.warning("%s. The change is in the history of %s.", error, self._goal_id)
        return "changed"

    def _commit(
        self, first: Snapshot, probed: Monitor, seen: Observation
    ) -> tuple[Snapshot, Polled | None]:
        """Commit what the probe saw. With no `Polled`, the result was not wanted any more."""
        cut_short = bool(seen.error) and self._runtime.leaving.is_set()
        for attempt in attempts(self._goal_id):
            snapshot = self.read() if attempt else first
            monitor = self._live_monitor(snapshot)
            try:
                if cut_short or monitor is None or not _is_same_poll(monitor, probed):
                    self._reset_alarm(snapshot)
                    return snapshot, None
                change = Change(require_goal(snapshot), snapshot.now)
                polled = apply_poll(self._ledger, change, monitor, seen, FROM_LOOPX)
                self._ledger.commit(snapshot, change, None)
            except Conflict:
                continue
            except Refused as error:  # No room for its todo. A later poll sees the change again.
                seen = Observation(error=str(error))
                continue
            return snapshot, polled
        raise AssertionError("attempts ends by raising")

    def _live_monitor(self, snapshot: Snapshot) -> Monitor | None:
        """The monitor, unless it is closed or not started, or its goal is paused, ended or gone."""
        if snapshot.goal is None or self._monitor_id not in snapshot.outline.polls:
            return None
        return snapshot.goal.find_monitor(self._monitor_id)

    def _reset_alarm(self, snapshot: Snapshot) -> None:
        """Make the alarm say what the ledger says. Raises Conflict if the goal has changed."""
        ledger, at = self._ledger, snapshot.outline.polls.get(self._monitor_id)
        batch = Batch().expect(ledger.keys.goal(self._goal_id), "revision", snapshot.revision)
        ledger.store.run(batch.do("alarm", self.alarm, "never" if at is None else at))
        if at is not None and at > snapshot.now:
            ledger.on_timer(at - snapshot.now)


def probe_folder(place: Location, spec: MonitorSpec) -> Path:
    """The folder that the goal names, unless the probe names a path that only its worktree has."""
    if place.kind is Kind.REMOTE and not os.path.isdir(place.path):
        return place.own / "probes"  # Git must find the worktree's place empty.
    if place.kind is not Kind.WORKTREE:
        return place.path
    only_in_worktree = any(
        not os.path.lexists(os.path.join(place.source, name))
        and os.path.lexists(os.path.join(place.path, name))
        for name in probes.named_paths(spec)
    )
    return place.path if only_in_worktree else Path(place.source)


def _may_be_elsewhere(goal: Goal, spec: MonitorSpec, place: Location | Obstacle) -> bool:
    if isinstance(place, Obstacle):
        return True
    has_worktree = place.kind is Kind.REMOTE and goal.state.epoch > 0
    return has_worktree and not spec.url and not os.path.isdir(place.path)


def _is_same_poll(now: Monitor, probed: Monitor) -> bool:
    """False once the monitor was edited, or another poll has overtaken this one."""
    return (now.spec, now.started_at, now.polls) == (probed.spec, probed.started_at, probed.polls)
