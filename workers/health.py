"""LOOPX_HEALTH_FILE: its age tells a supervisor whether this very process is doing its job."""

from contextlib import suppress

from loopx.settings import Settings


def mark_healthy(settings: Settings) -> None:
    if settings.health_file is not None:
        with suppress(OSError):  # The check then fails, which is the way to report this.
            settings.health_file.touch()
