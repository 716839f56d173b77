"""Debug traces of packets, signatures and dispositions."""

import logging
import os
import sys

logger = logging.getLogger("loopx.quota")


def is_tracing() -> bool:
    asked = os.environ.get("LOOPX_LOG_LEVEL", "").strip().lower() == "debug"
    return asked or logger.isEnabledFor(logging.DEBUG)


def trace(message: str, *args: object) -> None:
    """Log a line. LOOPX_LOG_LEVEL=debug also works in a script that has not set up logging."""
    if logger.isEnabledFor(logging.DEBUG):
        logger.debug(message, *args)
    elif is_tracing():
        print(message % args, file=sys.stderr)
