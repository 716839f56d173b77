"""A site is a set of interchangeable workers: they see the same folders and offer the same."""

import hashlib
import os
import socket

from loopx.settings import Settings


def site_id(settings: Settings) -> str:
    parts = (socket.gethostname(), os.path.realpath(settings.home), *sorted(settings.capabilities))
    parts += settings.module_path
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:10]
