"""What is likely to disappoint in a valid goal. Nothing here refuses one, or needs Redis."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import asdict

from loopx.errors import NotFound
from loopx.model.spec import GoalSpec, Submission, Template

Lookup = Callable[[str], Mapping[str, Any]]


def about(
    submission: Submission, stored: Lookup | None = None, beside: Sequence[Submission] = ()
) -> list[str]:
    """List the warnings, each with its fix.

    A goal in `after` is looked for `beside` this one, and then in what `stored` returns.
    """
    spec = submission.spec
    found = list(_about_dollars(spec))
    for other_id in spec.after if spec.workspace and spec.isolation != "none" else ():
        other = next((asdict(each.spec) for each in beside if each.id == other_id), None)
        with suppress(NotFound):
            other = other or (dict(stored(other_id)) if stored else None)
        if spec.base != f"loopx/{other_id}" and (other is None or _stays_on_a_branch(other, spec)):
            found.append(
                f"it comes after {other_id}, whose work the base will lack until that goal lands. "
                f'Give {other_id} land = "merge", or give this goal base = "loopx/{other_id}"'
            )
    if isinstance(submission, Template):
        from loopx.service import triggers

        found += triggers.warnings(submission)
    return found


def _about_dollars(spec: GoalSpec) -> Iterator[str]:
    if spec.quota.micros is None and spec.quota.turn_micros is None:
        return
    hosts = (spec.host, *([spec.review.host] if spec.review else []))
    for kind in dict.fromkeys(host.kind for host in hosts if not host.meter):
        if kind not in ("claude", "codex"):
            yield (
                f"a {kind} host reports no cost unless its result has usage.usd, so the "
                "limit on dollars may never be reached. Set host.meter, or limit turns"
            )


def _stays_on_a_branch(other: Mapping[str, Any], spec: GoalSpec) -> bool:
    has_branch = other["workspace"] == spec.workspace and other["isolation"] != "none"
    return has_branch and not other.get("landed") and other.get("land") not in ("merge", "pr")
