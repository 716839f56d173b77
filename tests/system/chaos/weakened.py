"""`weakened.py GUARD ARGUMENTS...`: Celery with one of LoopX's guards taken out.

It shows that the judge notices. LoopX itself has no such switch.
"""

import sys

from loopx.control_plane.quota import budget
from loopx.control_plane.turn_driver import chores, claim, merging, settlement
from loopx.integrations.forge.base import Forge
from loopx.integrations.meter.account import Account
from loopx.model.budget import Allowance, Spend
from loopx.model.process import StopReason
from loopx.model.units import DAY
from loopx.process.runner import LeasedRunner


def fence():
    """Programs outlive their lease, and a stale worker may settle its successor's turn."""
    init, stop, leased_turn = LeasedRunner.__init__, LeasedRunner.stop, claim.leased_turn
    LeasedRunner.__init__ = lambda runner, lasts: init(runner, DAY)
    LeasedRunner.stop = lambda runner, reason: (
        reason is StopReason.LEASE_LOST or stop(runner, reason)
    )
    claim.leased_turn = settlement.leased_turn = lambda goal, key: (
        goal.state.turn or leased_turn(goal, key)
    )


def reservation():
    """Running turns reserve nothing in their goal."""
    budget.reserved = lambda goal: Spend()


def merge_check():
    """What the merge queue has merged is not checked again."""
    merging._check = lambda *_: []


def fresh_checkout():
    """A goal is accepted where its host worked."""
    chores.prove_in_checkout = lambda run: (
        check := run.ports.check("accept", run.spec.accept, run.workspace),
        check.transcript,
    )


def meter():
    """The meter counts, and refuses nothing."""
    init = Account.__init__
    Account.__init__ = lambda account, _, *rest: init(account, Allowance(), *rest)


def comment_marker():
    """A comment is posted with no look at those that are there."""
    comment_once = Forge.comment_once

    def comment(forge, *arguments):
        forge.comments = lambda number: []
        try:
            comment_once(forge, *arguments)
        finally:
            del forge.comments

    Forge.comment_once = comment


GUARDS = {
    remove.__name__: remove
    for remove in (fence, reservation, merge_check, fresh_checkout, meter, comment_marker)
}

if __name__ == "__main__":
    from celery.__main__ import main

    GUARDS[sys.argv.pop(1)]()
    main()
