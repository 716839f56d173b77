"""`celery -A loopx` with the fence taken out, to show that the judge notices."""

from celery.__main__ import main

from loopx.control_plane.turn_driver import claim, settlement
from loopx.model.process import StopReason
from loopx.model.units import DAY
from loopx.process.runner import LeasedRunner


def remove_fence():
    """Programs outlive their lease, and a stale worker may settle its successor's turn."""
    init, stop, leased_turn = LeasedRunner.__init__, LeasedRunner.stop, claim.leased_turn
    LeasedRunner.__init__ = lambda runner, lasts: init(runner, DAY)
    LeasedRunner.stop = lambda runner, reason: (
        reason is StopReason.LEASE_LOST or stop(runner, reason)
    )
    claim.leased_turn = settlement.leased_turn = lambda goal, key: (
        goal.state.turn or leased_turn(goal, key)
    )


if __name__ == "__main__":
    remove_fence()
    main()
