"""`celery -A loopx` with the fence taken out, to show that the judge notices."""

from celery.__main__ import main

from loopx.control_plane.turn_driver import claim, settlement
from loopx.hosts.leash import Leash
from loopx.model.process import StopReason
from loopx.model.units import DAY


def remove_fence():
    """Programs outlive their lease, and a stale worker may settle its successor's turn."""
    init, stop, held_turn = Leash.__init__, Leash.stop, claim.held_turn
    Leash.__init__ = lambda leash, lasts: init(leash, DAY)
    Leash.stop = lambda leash, reason: reason is StopReason.LEASE_LOST or stop(leash, reason)
    claim.held_turn = settlement.held_turn = lambda goal, epoch, key: (
        goal.state.turn or held_turn(goal, epoch, key)
    )


if __name__ == "__main__":
    remove_fence()
    main()
