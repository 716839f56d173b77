"""A claimed turn or chore while it runs: its ports, its workspace, and its outcome so far."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, Protocol

from msgspec import Struct
from msgspec.structs import replace

from loopx.control_plane.turn_driver.checks import Checks, Stopped
from loopx.errors import LeaseLost, WorkspaceError
from loopx.model.goal import Goal
from loopx.model.host import HostReport, Obstacle
from loopx.model.process import StopReason
from loopx.model.spec import TodoSpec
from loopx.model.text import one_line
from loopx.model.turn import Check, Outcome, Turn
from loopx.model.turn import LoopXTurnResultKind as Kind
from loopx.model.workspace import Branch, Edits, Opening

_STOPS = {
    StopReason.OVER_ALLOWANCE: "stopped: out of budget, as the turn's allowance is used up",
    StopReason.CANCELLED: "stopped: the goal was cancelled",
    StopReason.SHUTDOWN: "stopped: the worker shut down",
    StopReason.LEASE_LOST: "stopped: the worker could not renew its lease",
}


class Claim(Struct, frozen=True):
    """A turn, with the goal as it was when the turn was claimed."""

    goal: Goal
    turn: Turn
    todos: Mapping[str, TodoSpec]
    """The turn's own todo, the next few, and those in the merge queue."""

    @property
    def todo(self) -> TodoSpec | None:
        return self.todos.get(self.turn.subject)


class Ports(Checks, Protocol):
    """The effects that a turn has."""

    @property
    def claim(self) -> Claim: ...

    @property
    def stop_reason(self) -> StopReason | None: ...

    def inspect(self) -> Obstacle | None:
        """Find what would make this turn's checks meaningless, before a host is paid for."""

    def start(self) -> bool:
        """Make the start known to the ledger. False if the turn must not start after all."""

    def run_host(self, opening: Opening, patch: str) -> HostReport:
        """Run the host. `patch` is what a reviewer reads."""

    def record_verdict(self, outcome: Outcome) -> bool:
        """Store the validated commit. Returns whether it may go straight to the branch."""

    def are_queued(self, turn_keys: Sequence[str]) -> bool:
        """Whether these entries still wait for nothing but the merge."""

    def crashed(self, error: Exception) -> Outcome:
        """Log a fault of LoopX's own, and say how the turn settles."""

    def settle(self, outcome: Outcome) -> str:
        """Charge the turn and release its lease. Returns the result's name."""


class Ended(Exception):
    """A step has decided the outcome, and the later steps are skipped."""


class Execution:
    def __init__(self, ports: Ports) -> None:
        self.ports, self.workspace = ports, ports.workspace
        self.goal, self.turn, self.todo = ports.claim.goal, ports.claim.turn, ports.claim.todo
        self.spec = self.goal.spec
        self.outcome = Outcome(Kind.HOST_FAILURE, reached_host=False)
        self.opening, self.edits = Opening(), Edits()
        self.carries_edits = False
        """Whether the workspace was opened with an earlier turn's edits, or with a merge."""

    @property
    def branch(self) -> Branch:
        if self.workspace.branch is None:
            raise WorkspaceError("This goal needs a git repository as its workspace.")
        return self.workspace.branch

    def note(self, **facts: Any) -> None:
        self.outcome = replace(self.outcome, **facts)

    def end(self, **facts: Any) -> NoReturn:
        self.note(**facts)
        raise Ended

    def obstruct(self, obstacle: Obstacle, **facts: Any) -> NoReturn:
        """End with the goal unhealthy."""
        self.end(obstacle=obstacle, summary=obstacle.problem, **facts)

    def open(self, held: str = "", **how: Any) -> None:
        """Open the workspace, with the arguments of `Workspace.open`."""
        goal, state = self.goal, self.goal.state
        unpaid = state.spent == state.spent_on_replies
        unstarted = unpaid and len(goal.turns) == 1 and state.metric is None and not state.requests
        self.opening = self.workspace.open(
            held, unstarted=unstarted, last=state.last_published, **how
        )
        self.note(set_aside=self.opening.set_aside or self.outcome.set_aside)

    def set_up(self) -> None:
        """Run `setup`, if the workspace that was just opened needs it."""
        if self.opening.needs_setup:
            if self.spec.setup is not None:
                self.require_setup(self.ports.check("setup", self.spec.setup, self.workspace))
            self.workspace.finish_setup()

    def require_setup(self, check: Check) -> None:
        if not check.passed:
            problem = check.failure.replace("failed:", f"failed: {check.command}:", 1)
            fix = f"See all of it with `loopx logs {self.goal.id}`"
            self.obstruct(Obstacle(problem, fix), detail=check.transcript)

    @contextmanager
    def until_it_ends(self) -> Iterator[None]:
        """Turn whatever cuts the steps short into an outcome, and then put the edits away."""
        try:
            try:
                yield
            except Ended:
                pass
            except Stopped:
                self._note_stop(self.ports.stop_reason or StopReason.LEASE_LOST)
            self._put_edits_away()
            self._name_losses()
        except LeaseLost:
            self._note_stop(StopReason.LEASE_LOST)
        except WorkspaceError as error:
            self._note_workspace_error(error)
        except Exception as error:  # Settle whatever happens, or the goal waits out its lease.
            self.outcome = self.ports.crashed(error)

    def _put_edits_away(self) -> None:
        """Set a refused turn's edits aside, and hold those of a turn that may yet go on."""
        outcome = self.outcome
        if not outcome.reached_host:
            with suppress(WorkspaceError, LeaseLost):
                self.workspace.close()
        elif outcome.is_refused or self.turn.only_reads:
            self.note(set_aside=self.workspace.set_aside() or outcome.set_aside)
        elif outcome.held is None:
            with suppress(WorkspaceError, LeaseLost):  # The next turn then sets them aside.
                self.note(held=self.workspace.hold())

    def _name_losses(self) -> None:
        """Say in the summary which paid edits did not stay in the workspace or the commit."""
        outcome, edits, notes = self.outcome, self.edits, []
        if self.opening.held_missing:
            notes.append(f"(started without an earlier turn's edits: {self.opening.held_missing})")
        if edits.protected and outcome.kind is not Kind.VALIDATION_FAILED:
            notes.append(
                f"(protected files were restored: {one_line(', '.join(edits.protected), 200)})"
            )
        if edits.left_out and outcome.kind.is_validated:
            notes.append(f"(left out of the commit: {one_line(', '.join(edits.left_out), 200)})")
        if notes and outcome.reached_host and not self.turn.only_reads:
            self.note(summary=" ".join([outcome.summary, *notes]).strip())

    def _note_stop(self, reason: StopReason) -> None:
        over = reason is StopReason.OVER_ALLOWANCE
        kind = Kind.QUOTA_SPEND_FAILED if over else Kind.HOST_FAILURE
        self.note(kind=kind, stopped=reason, summary=_STOPS[reason])

    def _note_workspace_error(self, error: WorkspaceError) -> None:
        if self.outcome.reached_host:
            failure = f"the workspace could not be read or saved: {error}"
            self.note(kind=Kind.HOST_FAILURE, summary=one_line(failure, 300), detail=failure)
        else:
            obstacle = Obstacle(one_line(str(error), 600), "Then try again")
            self.note(obstacle=obstacle, summary=obstacle.problem)
