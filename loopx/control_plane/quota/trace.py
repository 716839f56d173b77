"""Debug traces of packets, signatures and dispositions."""

import logging
import os
import sys

logger = logging.getLogger("loopx.quota")


def is_tracing() -> bool:
    return logger.isEnabledFor(logging.DEBUG) or _is_asked_for()


def trace(message: str, *args: object) -> None:
    """LOOPX_LOG_LEVEL=debug also works in a script that has not set up logging."""
    if logger.isEnabledFor(logging.DEBUG):
        logger.debug(message, *args)
    elif _is_asked_for():
        print(message % args, file=sys.stderr)


def _is_asked_for() -> bool:
    return os.environ.get("LOOPX_LOG_LEVEL", "").strip().lower() == "debug"
