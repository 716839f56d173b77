"""The server's own token, which is an admin's."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

from loopx.errors import LoopXError
from loopx.settings import Settings


def api_token(settings: Settings) -> str:
    """LOOPX_API_TOKEN, or else a token that is made once and kept under the home."""
    if settings.api_token:
        return settings.api_token
    path = settings.home / "api-token"
    try:
        if not path.exists():
            _create(path)
        token = path.read_text(errors="replace").strip()
    except OSError as error:
        advice = "Fix that, or set LOOPX_API_TOKEN"
        raise LoopXError(
            f"{path}: cannot store the API token: {error.strerror}. {advice}"
        ) from None
    if not token:
        raise LoopXError(f"{path}: is empty. Delete it, and a new token is made")
    return token


def _create(path: Path) -> None:
    """Write a token. A link appears whole or not at all, so racing processes agree on one."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".api-token-") as draft:
        draft.write(f"{secrets.token_hex(24)}\n")
        draft.flush()
        os.fsync(draft.fileno())
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, path)
