"""LoopX: a control plane for AI agents on long goals."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loopx.celery import app
    from loopx.client import Client

__all__ = ["Client", "app"]

# A wheel carries `workers` and `beat_schedule` inside this package. A checkout has them beside it.
_package = Path(__file__).parent
if not (_package / "beat_schedule.py").exists():
    __path__.append(str(_package.parent))


def __getattr__(name: str) -> Any:
    """Import on first use, so that a command pays only for what it needs."""
    if name == "app":
        from loopx.celery import app

        return app
    if name == "Client":
        from loopx.client import Client

        return Client
    raise AttributeError(f"module 'loopx' has no attribute {name!r}")
