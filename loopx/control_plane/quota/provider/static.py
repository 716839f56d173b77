"""Providers that always give the same answer, for tests and for switching goals off."""

from typing import Any

from msgspec import Struct

from loopx.model.action import Action


class StaticProvider(Struct, frozen=True):
    should_run: bool
    effective_action: str | None = None
    reason: str = ""

    def __call__(self, payload: dict[str, Any]) -> dict[str, Any]:
        default = Action.RUN if self.should_run else Action.PAUSED
        return {
            "should_run": self.should_run,
            "effective_action": self.effective_action or default.value,
            "reason": self.reason,
            "signature": {**payload["signature"], "gate_id": "static"},
        }


allow = StaticProvider(True)
deny = StaticProvider(False, reason="a static gate is closed")
