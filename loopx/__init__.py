"""LoopX: a control plane for AI agents on long goals."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loopx.celery import app
    from loopx.client import Client

__all__ = ["Client", "app"]


class _CheckoutFinder:
    """A wheel carries these two modules inside this package. A checkout has them beside it."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in ("loopx.workers", "loopx.beat_schedule"):
            return PathFinder.find_spec(name, [os.path.dirname(__path__[0])])
        return None


if not os.path.exists(os.path.join(__path__[0], "beat_schedule.py")):
    sys.meta_path.append(_CheckoutFinder)


def __getattr__(name: str) -> Any:
    """Import on first use, so that a command pays only for what it needs."""
    if name == "app":
        from loopx.celery import app

        return app
    if name == "Client":
        from loopx.client import Client

        return Client
    raise AttributeError(f"module 'loopx' has no attribute {name!r}")
