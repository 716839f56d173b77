"""From a goal's host and quota fields to their records, with the rules that span fields."""

import re
from collections.abc import Iterator
from importlib.metadata import entry_points

from loopx.errors import Mistake
from loopx.inputs.goal_fields import HostFields, LimitFields, QuotaFields
from loopx.inputs.section import closest
from loopx.inputs.values import NAME, quoted
from loopx.model.budget import Quota
from loopx.model.spec import HostSpec, Prices

_FIELDS_OF_KIND = {
    "command": ("command",),
    "python": ("callable",),
    "claude": ("command", "model", "tools", "args", "prices"),
    "codex": ("command", "model", "tools", "args", "prices"),
    "acp": ("command", "model", "tools", "args"),
}
_FIELDS_OF_PLUG_IN = ("options",)
_FIELDS_OF_ANY_KIND = ("kind", "timeout", "env", "meter")
_REQUIRED = {
    "acp": ("command", '"opencode acp"'),
    "command": ("command", '"./agent.sh"'),
    "python": ("callable", '"module:function"'),
}
_QUOTA_NAMES = {"usd": "micros", "turn_usd": "turn_micros"}


def host_spec(host: HostFields) -> HostSpec:
    prices = host.prices.record(Prices) if host.prices else None
    return host.record(HostSpec, kind=_kind(host), prices=prices)


def quota_spec(quota: QuotaFields) -> Quota:
    return Quota(**{_QUOTA_NAMES.get(name, name): value for name, value in quota})


def given_limits(limits: LimitFields) -> dict[str, int | float | None]:
    return {_QUOTA_NAMES.get(name, name): value for name, value in limits if limits.given(name)}


def host_mistakes(host: HostFields, quota: QuotaFields, metered: bool) -> Iterator[Mistake]:
    kind = _kind(host)
    if problem := _kind_problem(kind):
        yield Mistake("host.kind", problem)
        return
    allowed = (*_FIELDS_OF_KIND.get(kind, _FIELDS_OF_PLUG_IN), *_FIELDS_OF_ANY_KIND)
    for name in host.given(*HostFields.names()):
        if name == "prices" and name not in allowed:
            if not metered:
                yield Mistake("host.prices", f"a {kind} host uses them only with meter. Add it")
        elif name not in allowed:
            fix = "Remove it" if kind in _FIELDS_OF_KIND else "Move it under host.options"
            yield Mistake(f"host.{name}", f"is not a field of a {kind} host. {fix}, or change kind")
    if kind in _REQUIRED:
        name, example = _REQUIRED[kind]
        if not host.given(name):
            yield Mistake(f"host.{name}", f"is required for a {kind} host. Add one: {example}")
    limits_money = not metered and (quota.usd is not None or quota.turn_usd is not None)
    if kind == "acp" and limits_money:
        problem = "is required with a limit on money, since an acp host reports no reliable cost"
        yield Mistake("host.meter", f"{problem}. Set it to true, or limit turns instead")


def _kind(host: HostFields) -> str:
    if host.kind:
        return host.kind.lower() if host.kind.lower() in _FIELDS_OF_KIND else host.kind
    if host.given("command"):
        return "command"
    return "python" if host.given("callable") else ""


def _kind_problem(kind: str) -> str | None:
    if kind in _FIELDS_OF_KIND:
        return None
    if not kind:
        return f"is required. Write one of {', '.join(_FIELDS_OF_KIND)}"
    if not re.fullmatch(NAME, kind):
        return f"{quoted(kind)} is not a kind of host. A program goes in host.command"
    # A worker may have plug-ins that are not installed here, so only a likely slip is refused.
    near = closest(re.sub("[-_]?(code|cli)$", "", kind.lower()) or kind, _FIELDS_OF_KIND, 0.8)
    if near and kind not in entry_points(group="loopx.hosts").names:
        return f'{quoted(kind)} is not a kind of host. Did you mean "{near}"?'
    return None
