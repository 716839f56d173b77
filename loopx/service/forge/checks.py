"""What `loopx doctor` checks of the forge."""

from collections.abc import Iterator
from typing import Literal

from loopx.integrations.forge import site_of
from loopx.integrations.forge.api import ForgeError
from loopx.model.goal import Goal
from loopx.model.spec import GoalSpec
from loopx.service.forge import site
from loopx.state import triggers
from loopx.state.ledger import Ledger

Finding = tuple[Literal["ok", "warning", "problem"], str, str]
"""A status, what was found, and the fix."""

MOST_REPOSITORIES = 20


def findings(ledger: Ledger) -> Iterator[Finding]:
    """Try the token, and then each repository in use. Nothing if no forge is set up or needed.

    If none of the repositories is on the configured site, the token is not sent there.
    """
    store, settings = ledger.store, ledger.store.settings
    goals = _goals(ledger)
    uses = _uses(ledger, goals)
    if not (uses or settings.forge_token or settings.forge_url):
        return
    labels: dict[str, str | None] = {}
    for spec, label in uses[:MOST_REPOSITORIES]:
        try:
            repository = site.repository_of(settings, spec)
            labels[repository] = label or labels.get(repository)
        except ForgeError as error:
            yield "problem", error.problem, error.fix
    if uses and not labels:
        return
    try:
        user = site.connect(store, "").user()
    except ForgeError as error:
        yield "problem", error.problem, error.fix
        return
    yield "ok", f"{settings.forge} at {site_of(settings)}" + (f", as {user}" if user else ""), ""
    for repository, label in labels.items():
        try:
            forge = site.connect(store, repository)
            forge.check_access()
            forge.open_pulls()
            if label:
                forge.labelled_issues(label)
            yield "ok", f"the token reads {repository}, and its user can write there", ""
        except ForgeError as error:
            yield "problem", error.problem, error.fix
    yield from _setbacks(goals)


def _uses(ledger: Ledger, goals: list[Goal]) -> list[tuple[GoalSpec, str | None]]:
    """Each workspace that a template or an unfinished goal takes to the forge, and its label."""
    uses: list[tuple[GoalSpec, str | None]] = [(goal.spec, None) for goal in goals]
    for template in (each.template for each in triggers.read_all(ledger.store)):
        if template.trigger.label or template.spec.land == "pr":
            uses.append((template.spec, template.trigger.label))
    return list({(spec.workspace, label): (spec, label) for spec, label in uses}.values())


def _setbacks(goals: list[Goal]) -> Iterator[Finding]:
    """What only a write shows, such as a protected branch, as the goals have found it."""
    found = {
        pull.setback.obstacle.fix: f"{goal.id}: {pull.setback.obstacle.problem}"
        for goal in goals
        if (pull := goal.state.pull_request) and pull.setback and not pull.setback.passing
    }
    return (("problem", problem, fix) for fix, problem in found.items())


def _goals(ledger: Ledger) -> list[Goal]:
    """The unfinished goals that end at a pull request."""
    goal_ids = [each.decode() for each in ledger.store.fetch("ZRANGE", ledger.keys.goals, 0, -1)]
    goals = filter(None, (snapshot.goal for snapshot in ledger.read_many(goal_ids)))
    return [goal for goal in goals if goal.spec.land == "pr" and not goal.state.status.has_ended]
