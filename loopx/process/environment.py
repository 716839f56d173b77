"""What a goal's programs may see of the worker's environment, and what must never be shown."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from loopx.model.spec import Command

if TYPE_CHECKING:
    import ssl

REDACTED = "[redacted]"

_BASICS = "PATH HOME USER SHELL TMPDIR TZ VIRTUAL_ENV"
_LOCALE = """LANG LANGUAGE LC_ALL LC_ADDRESS LC_COLLATE LC_CTYPE LC_IDENTIFICATION LC_MEASUREMENT
    LC_MESSAGES LC_MONETARY LC_NAME LC_NUMERIC LC_PAPER LC_TELEPHONE LC_TIME"""
PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "ALL_PROXY", "NO_PROXY")
CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "PIP_CERT"),
)
_ALLOWED = frozenset(
    (*_BASICS.split(), *_LOCALE.split(), *PROXIES, *map(str.lower, PROXIES), *CERTIFICATES)
)
_MODEL_KEY = re.compile(
    "(ANTHROPIC|CLAUDE|OPENAI|CODEX|AZURE_OPENAI|GEMINI|OPENROUTER|DASHSCOPE|DEEPSEEK|MISTRAL|XAI)"
    "_(.*_)?(KEY|TOKEN|HEADERS)|AWS_BEARER_TOKEN_BEDROCK"
)
_FLEETS_OWN = ("LOOPX_", "CELERY_", "FLOWER_")

_SHORTEST_SECRET = 8
_SECRET_NAME = (
    r"(?:TOKEN|KEY|SECRET|PASSWORD|PASSWD|CREDENTIAL)S?(?![A-Z])"
    r"|^LOOPX_(?:REDIS_URL|NOTIFY|LARK_.*(?:URL|HOOK))|^FLOWER_BASIC_AUTH"
)
_URL_PASSWORD = r"^(?:\w[\w+.-]*://)?[^/:@\s]*:([^/\s]+)@|[?&]password=([^&\s]+)"

_SHELL_WORDS = """. : alias bg break builtin case cd command continue coproc declare do done echo
    elif else esac eval exec exit export false fc fg fi for function getopts hash if in jobs kill
    let local popd printf pushd pwd read readonly return select set shift shopt source test then
    time times trap true type typeset ulimit umask unalias unset until wait while"""


def allowed_environment(names: Iterable[str]) -> dict[str, str]:
    """The harmless variables and the named ones. The fleet's own are left out, even if named."""
    wanted = _ALLOWED.union(name for name in names if not name.startswith(_FLEETS_OWN))
    return {name: os.environ[name] for name in wanted.intersection(os.environ)}


def without_model_keys(env: Mapping[str, str]) -> dict[str, str]:
    """Leave out the keys of model services, also one that is quoted in another variable."""
    keys = [
        value.strip()
        for name, value in os.environ.items()
        if _MODEL_KEY.fullmatch(name) and len(value.strip()) >= _SHORTEST_SECRET
    ]
    return {
        name: value
        for name, value in env.items()
        if not _MODEL_KEY.fullmatch(name) and not any(key in value for key in keys)
    }


def trusted_certificates() -> "ssl.SSLContext":
    """Trust the system's authorities, and those that the worker's variables name."""
    import ssl  # Slow to import, and few workers need it.

    import certifi

    context = ssl.create_default_context()
    named = {os.environ[name] for name in CERTIFICATES if os.environ.get(name)}
    for path in named or {certifi.where()}:
        with suppress(OSError):
            context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
    return context


@cache
def secret_values() -> tuple[bytes, ...]:
    """This process's secrets, longest first. The environment is read once."""
    found = {os.fsencode(secret) for secret in _secrets() if len(secret) >= _SHORTEST_SECRET}
    return tuple(sorted(found, key=len, reverse=True))


def redact(text: str) -> str:
    for secret in secret_values():
        text = text.replace(os.fsdecode(secret), REDACTED)
    return text


class Redactor:
    """Redacts a stream. It delays only an ending that could be the start of a secret."""

    def __init__(self) -> None:
        self._secrets = secret_values()
        self._pending = b""

    def feed(self, chunk: bytes) -> bytes:
        data = self._pending + chunk
        cut = min((_unfinished_at(secret, data) for secret in self._secrets), default=len(data))
        while (earlier := self._start_of_secret_across(cut, data)) < cut:
            cut = earlier
        if len(data) - cut > 4 * len(self._secrets[0] if self._secrets else b""):
            # Secrets that overlap without end must not be kept without end.
            data = self._redacted(data)
            cut = max(0, len(data) - len(self._secrets[0]))
        self._pending = data[cut:]
        return self._redacted(data[:cut])

    def flush(self) -> bytes:
        rest, self._pending = self._pending, b""
        return self._redacted(rest)

    def _start_of_secret_across(self, cut: int, data: bytes) -> int:
        starts = (
            data.find(secret, max(0, cut - len(secret) + 1), cut + len(secret) - 1)
            for secret in self._secrets
        )
        return min((start for start in starts if start >= 0), default=cut)

    def _redacted(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, REDACTED.encode())
        return data


def missing_program(command: Command, env: Mapping[str, str], cwd: Path | None) -> str | None:
    """The command's program if it surely cannot start, and None if it can or might."""
    program = program_of(command)
    if program is None or (isinstance(command, str) and "PATH" not in env and "/" not in program):
        return None
    folders = [""] if "/" in program else env.get("PATH", os.defpath).split(os.pathsep)
    for folder in folders:
        path = os.path.join(cwd or "", folder, program)
        if cwd is None and not os.path.isabs(path):
            return None
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return None
    return program


def program_of(command: Command) -> str | None:
    """The program that the command cannot do without, if that is plain to see."""
    if isinstance(command, str):
        return _first_word(command.strip())
    return command[0] if command else None


@lru_cache(maxsize=256)
def _first_word(line: str) -> str | None:
    first = re.match(r"""(?:([\w./+@:,-]+)|"([^"$`\\]+)"|'([^']+)')(?=[ \t]|$)""", line)
    if not first:
        return None
    unquoted = re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|&&|>&""", "", line, flags=re.DOTALL)
    word = first[1] or first[2] or first[3]
    # After any of these, the line may well succeed without its first program.
    return None if re.search("[;|&(\n]", unquoted) or word in _SHELL_WORDS.split() else word


def _secrets() -> Iterator[str]:
    for name, value in os.environ.items():
        if re.search(_SECRET_NAME, name.upper()):
            yield value.strip()
            if name.startswith("LOOPX_NOTIFY"):
                yield from (url.rstrip(",") for url in value.split() if "://" in url)
        for found in re.finditer(_URL_PASSWORD, value):
            password = found[1] or found[2]
            yield from (password, unquote(password))


def _unfinished_at(secret: bytes, data: bytes) -> int:
    """Where `data` ends with a start of the secret, or its length if it does not."""
    start = data.find(secret[0], max(0, len(data) - len(secret) + 1))
    while start >= 0 and not secret.startswith(data[start:]):
        start = data.find(secret[0], start + 1)
    return len(data) if start < 0 else start
