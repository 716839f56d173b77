"""Triggers: templates that submit a goal on a schedule, or for each issue that has a label."""

from loopx.service.triggers.firing import fire, run
from loopx.service.triggers.templates import listed, pause, remove, resume, store, warnings

__all__ = ["fire", "listed", "pause", "remove", "resume", "run", "store", "warnings"]
