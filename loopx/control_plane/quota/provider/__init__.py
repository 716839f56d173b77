"""Quota providers: an outside veto on a turn that the budget would allow.

A provider is any function from the should-run payload to a packet with `should_run`,
`effective_action` and `signature`. One that fails, or answers anything else, has said no.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from loopx.control_plane.quota.effect_program import interpret_quota_should_run_packet
from loopx.model.action import Action
from loopx.model.goal import Veto
from loopx.model.text import one_line
from loopx.model.units import Millis

Provider: TypeAlias = Callable[[dict[str, Any]], Mapping[str, Any]]


def consult(provider: Provider, payload: dict[str, Any], now: Millis) -> Veto | None:
    try:
        answer = interpret_quota_should_run_packet(provider(payload))
    except Exception as error:  # A provider is a user's code, and it fails closed.
        reason = f"the quota provider failed: {one_line(str(error) or repr(error), 300)}"
        return Veto(Action.PROVIDER_UNAVAILABLE.value, reason, now)
    if answer.should_run:
        return None
    because = f": {one_line(answer.reason, 300)}" if answer.reason else ""
    return Veto(one_line(answer.effective_action, 60), f"the quota provider said no{because}", now)
