"""What is likely to disappoint in a valid goal. Nothing here refuses one, or needs Redis."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from loopx.errors import NotFound
from loopx.model.spec import GoalSpec, Submission, Template

Lookup = Callable[[str], Mapping[str, Any]]


def about(submission: Submission, stored: Lookup | None = None) -> list[str]:
    """List the warnings, each with its fix. `stored` gives another goal's document, by its id."""
    spec = submission.spec
    found = [*_about_dollars(spec), *_about_earlier_goals(spec, stored)]
    if isinstance(submission, Template):
        from loopx.service import triggers

        found += triggers.warnings(submission)
    return found


def _about_dollars(spec: GoalSpec) -> Iterator[str]:
    if spec.quota.micros is None and spec.quota.turn_micros is None:
        return
    for host in {host.kind: host for host in (spec.host, spec.review and spec.review.host) if host}.values():
        if not host.meter and host.kind not in ("claude", "codex"):
            yield (
                f"a {host.kind} host reports no cost unless its result has usage.usd, so the "
                "limit on dollars may never be reached. Set host.meter, or limit turns"
            )


def _about_earlier_goals(spec: GoalSpec, stored: Lookup | None) -> Iterator[str]:
    if not spec.workspace or spec.isolation == "none":
        return
    for other_id in spec.after:
        other: Mapping[str, Any] = {}
        with suppress(NotFound):
            other = stored(other_id) if stored else {}
        reaches_base = other.get("landed") or other.get("land") in ("merge", "pr")
        has_branch = not other or (
            other["workspace"] == spec.workspace and other["isolation"] != "none"
        )
        if has_branch and not reaches_base and spec.base != f"loopx/{other_id}":
            yield (
                f"it comes after {other_id}, whose work the base will lack until that goal lands. "
                f'Give {other_id} land = "merge", or give this goal base = "loopx/{other_id}"'
            )
