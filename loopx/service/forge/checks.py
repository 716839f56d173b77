"""What `loopx doctor` checks of the forge."""

from collections.abc import Iterator
from typing import Literal

from loopx.integrations.forge import site_of
from loopx.integrations.forge.api import PERMISSIONS, ForgeError
from loopx.model.spec import GoalSpec
from loopx.service.forge import site
from loopx.state import triggers
from loopx.state.ledger import Ledger

Finding = tuple[Literal["ok", "warning", "problem"], str, str]
"""A status, what was found, and the fix."""

MOST_REPOSITORIES = 20


def findings(ledger: Ledger) -> Iterator[Finding]:
    """Try the token, and then each repository in use. Nothing if no forge is set up or needed."""
    store, settings = ledger.store, ledger.store.settings
    specs = _specs_in_use(ledger)
    if not (specs or settings.forge_token or settings.forge_url):
        return
    try:
        user = site.connect(store, "").user()
    except ForgeError as error:
        yield "problem", error.problem, error.fix
        return
    yield "ok", f"{settings.forge} at {site_of(settings)}" + (f", as {user}" if user else ""), ""
    for spec in specs[:MOST_REPOSITORIES]:
        try:
            forge = site.connect(store, site.repository_of(settings, spec))
            if not forge.can_push():
                raise ForgeError(f"the token cannot write to {forge.repository}", PERMISSIONS)
            forge.open_pulls()
            yield "ok", f"the token can write to {forge.repository}", ""
        except ForgeError as error:
            yield "problem", error.problem, error.fix


def _specs_in_use(ledger: Ledger) -> list[GoalSpec]:
    """One for each workspace that a template or an unfinished goal takes to the forge."""
    templates = [each.template for each in triggers.read_all(ledger.store)]
    specs = [each.spec for each in templates if each.trigger.label or each.spec.land == "pr"]
    goal_ids = [each.decode() for each in ledger.store.fetch("ZRANGE", ledger.keys.goals, 0, -1)]
    for snapshot in ledger.read_many(goal_ids):
        if (goal := snapshot.goal) and goal.spec.land == "pr" and not goal.state.status.has_ended:
            specs.append(goal.spec)
    return list({spec.workspace: spec for spec in specs}.values())
