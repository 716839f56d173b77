"""Debug traces of packets, signatures and dispositions."""

import logging
import os
import sys

logger = logging.getLogger("loopx.quota")


def trace(message: str, *args: object) -> None:
    """LOOPX_LOG_LEVEL=debug also works in a script that has not set up logging."""
    if logger.isEnabledFor(logging.DEBUG):
        logger.debug(message, *args)
    elif os.environ.get("LOOPX_LOG_LEVEL", "").strip().lower() == "debug":
        print(message % args, file=sys.stderr)
