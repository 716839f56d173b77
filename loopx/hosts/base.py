"""What every kind of host is given, and must provide."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
    request: Mapping[str, Any]
    """JSON-ready: `goal_id`, `todo_id`, `turn_key`, `action`, `prompt`, and what went into it."""
    workspace: Path
    env: Mapping[str, str]
    """The variables that the goal may see, with no secret of the fleet among them."""
    allowance: Allowance
    conversation: Conversation | None
    runner: Runner
    log: Callable[[bytes], None]
    """Takes output for `loopx logs`."""
    report_usage: Callable[[Usage], None]
    """Takes this turn's total so far. Past the allowance, it stops the runner."""


class Host(Protocol):
    def check(self, spec: HostSpec, env: Mapping[str, str]) -> Obstacle | None:
        """Before each turn is claimed: could this host start on this worker? It must be quick."""

    def run(self, call: HostCall) -> HostReport:
        """Do the turn. When this returns, nothing that it started is still running."""
