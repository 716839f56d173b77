"""What every kind of host is given, and must provide."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from loopx.model.budget import Allowance, Usage
from loopx.model.host import Conversation, HostReport, Obstacle
from loopx.model.process import Runner
from loopx.model.spec import HostSpec


@dataclass(frozen=True, slots=True)
class HostCall:
    """One turn, as a host sees it."""

    spec: HostSpec
    """The goal's `[host]` table, or the reviewer's."""
    request: Mapping[str, Any]
    """JSON-ready: `goal_id`, `todo_id`, `turn_key`, `action`, `prompt`, and what went into it."""
    workspace: Path
    """The folder to work in. No other turn writes there until this one ends."""
    env: Mapping[str, str]
    """The variables that the goal may see, with no secret of the fleet among them."""
    allowance: Allowance
    """The most that this turn may use. A figure that is None has no limit."""
    conversation: Conversation | None
    """What this todo's previous turn reported, for a host that can resume it."""
    runner: Runner
    """Starts programs, inside the sandbox if there is one, and ends them with the turn."""
    log: Callable[[bytes], None]
    """Takes output for `loopx logs`."""
    report_usage: Callable[[Usage], None]
    """Takes this turn's total so far. Past the allowance, it stops the runner."""
    sandboxed: bool = False
    """The runner's programs are confined. `process.scratch.private_folder` is visible to them."""
    state_folder: Path | None = None
    """In a sandbox: the goal's folder for the host's logins and conversations. No check sees it."""
    metered: bool = False
    """`env` has the meter's addresses and stand-in keys. Give a program no other credential."""


@dataclass(frozen=True, slots=True)
class Needs:
    """What a sandbox must let a host reach."""

    programs: tuple[str, ...] = ()
    """Names on `PATH`, or paths. The folders that they are installed in are shown read-only."""
    logins: Mapping[str, Path] = field(default_factory=dict)
    """For a path below `HostCall.state_folder`, the worker's login file that belongs there."""
    network: tuple[str, ...] = ()
    """The model service, as HOST or HOST:PORT."""
    keys: tuple[str, ...] = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY")
    """The worker's variables that a meter can serve this host from. One of them must be set."""


class Host(Protocol):
    """Does a turn's work. One instance serves all of a worker's turns at once.

    A host may also have `needs(spec, env) -> Needs`, to say what it must reach from a sandbox.
    """

    def check(self, spec: HostSpec, env: Mapping[str, str]) -> Obstacle | None:
        """Return what keeps the host from starting on this worker, or None.

        It runs before each turn is claimed, so it must be quick and spend nothing. `spec` and
        `env` are those that `run` would get. An obstacle makes the goal unhealthy at no charge.
        """

    def run(self, call: HostCall) -> HostReport:
        """Do the turn, and leave nothing running.

        Report a failure, an obstacle or a stop in the result, with the usage so far. An exception
        counts as a failure of the host, except `LeaseLost`, which must be let through.
        """


def needs_of(host: Host, spec: HostSpec, env: Mapping[str, str]) -> Needs:
    """Ask a host what it needs in a sandbox. `env` is the worker's, as given to `check`."""
    needs: Callable[..., Needs] | None = getattr(host, "needs", None)
    return needs(spec, env) if needs else Needs()
