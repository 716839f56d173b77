"""Settings, read from LOOPX_* variables. A field `lease_ttl` is LOOPX_LEASE_TTL."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from loopx.errors import BadInput, Mistake
from loopx.model.limits import MB
from loopx.model.units import MINUTE, SECOND, Millis, parse_count, parse_duration


class Settings(Struct, frozen=True, kw_only=True):
    home: Path
    runtime_root: Path
    redis_url: str | None = None
    """None: the embedded server."""
    namespace: str = "loopx"
    lease_ttl: Millis = 15 * SECOND
    shutdown_grace: Millis = 20 * SECOND
    capabilities: tuple[str, ...] = ()
    module_path: tuple[str, ...] = ()
    """Folders where a worker looks last for the functions that goals name."""
    site: str = ""
    """Sets this worker apart from others on the same machine and home."""
    monitor_slots: int = 64
    stall_misses: int = 3
    stall_turns: int = 10
    history_limit: int = 10_000
    """Events kept for each goal."""
    log_limit: int = 2 * MB
    """Bytes of output kept for each goal."""
    provider_timeout: Millis = 5 * SECOND
    api_token: str | None = None
    log_level: str | None = None
    health_file: Path | None = None
    """Touched by a worker or beat for as long as it runs and reaches Redis."""
    notify: tuple[str, ...] = ()
    """Apprise URLs."""
    lark_webhook: str | None = None
    lark_secret: str | None = None
    lark_encrypt_key: str | None = None
    lark_verification_token: str | None = None
    lark_senders: tuple[tuple[str, str], ...] = ()
    """Each open id that may give commands, with the name that the ledger records."""
    sandbox: str | None = None
    """If "required", every goal is sandboxed here, within the three settings below."""
    sandbox_network: tuple[str, ...] = ()
    sandbox_read: tuple[str, ...] = ()
    sandbox_write: tuple[str, ...] = ()
    forge: str = "github"
    forge_url: str | None = None
    forge_token: str | None = None
    forge_secret: str | None = None
    forge_poll: Millis = MINUTE
    retention: Millis | None = None
    """Ended goals are pruned at this age."""

    def __repr__(self) -> str:
        return f"Settings(home={self.home}, namespace={self.namespace})"  # The rest has secrets.

    def queue(self, name: str) -> str:
        """A Celery queue: "control", "ticks", "turns" or "monitors"."""
        return f"{self.namespace}.{name}"


def load_settings(environ: Mapping[str, str] = os.environ, **overrides: object) -> Settings:
    values: dict[str, Any] = {}
    mistakes = []
    for name, parse in _PARSERS.items():
        variable = f"LOOPX_{name.upper()}"
        if text := str(overrides.get(name) or environ.get(variable, "")).strip():
            try:
                values[name] = parse(text)
            except ValueError as error:
                mistakes.append(Mistake(variable, str(error)))
    for name, needed in _NEEDS:
        if name in values and needed not in values:
            mistakes.append(Mistake(f"LOOPX_{name.upper()}", f"needs LOOPX_{needed.upper()} too"))
    if mistakes:
        raise BadInput.of(mistakes)
    if "home" not in values:
        from platformdirs import user_data_path

        values["home"] = user_data_path("loopx-fleet")
    values.setdefault("runtime_root", values["home"] / "runtime")
    return Settings(**values)


def _folder(text: str) -> Path:
    return Path(text).expanduser().absolute()


def _folders(text: str) -> tuple[str, ...]:
    return tuple(str(_folder(part)) for part in text.split(os.pathsep) if part)


def _redis_url(text: str) -> str:
    if not re.match(r"(rediss?(\+sentinel)?|unix)://", text):
        raise ValueError("must start with redis://, rediss://, redis+sentinel:// or unix://")
    return text


def _namespace(text: str) -> str:
    if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9_-]{0,63}", text):
        raise ValueError('use up to 64 letters, digits, "-" and "_"')
    return text


def _lease(text: str) -> Millis:
    if (millis := parse_duration(text)) < SECOND:
        raise ValueError('must be at least "1s", or a busy worker would lose its turns')
    return millis


def _names(text: str) -> tuple[str, ...]:
    return tuple(sorted({name.strip().lower() for name in text.split(",")} - {""}))


def _positive(text: str) -> int:
    if (number := parse_count(text)) < 1:
        raise ValueError("must be at least 1")
    return number


def _level(text: str) -> str:
    if text.upper() not in ("DEBUG", "INFO", "WARNING", "ERROR"):
        raise ValueError("use debug, info, warning or error")
    return text.upper()


def _notify_urls(text: str) -> tuple[str, ...]:
    """Split a list of URLs. A comma can be part of one, so it separates only before another."""
    urls = re.split(r"[\s,]*\s[\s,]*|,(?=\w+://)", text.strip(","))
    for position, url in enumerate(urls, 1):
        if not re.match(r"\w+://", url):
            raise ValueError(f"entry {position} is not a URL. Write a space in one as %20")
    return tuple(dict.fromkeys(urls))


def _webhook(text: str) -> str:
    if not re.fullmatch(r"https?://[\w.-]+(:\d{1,5})?/[!-~]+", text):
        raise ValueError("must be the bot's whole webhook address, which starts with https://")
    return text


def _senders(text: str) -> tuple[tuple[str, str], ...]:
    senders = []
    for position, entry in enumerate(text.strip(",").split(","), 1):
        if not (found := re.fullmatch(r"\s*(ou_\w+)\s*(?:=\s*(\S.*?)\s*)?", entry)):
            raise ValueError(f'entry {position} is not an open id, such as "ou_12ab=Ada"')
        senders.append((found[1], found[2] or found[1]))
    return tuple(senders)


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"use {' or '.join(choices)}, or leave it unset")
        return text.lower()

    return parse


def _paths(text: str) -> tuple[str, ...]:
    return tuple(str(_folder(part.strip())) for part in text.split(",") if part.strip())


def _site(text: str) -> str:
    if not re.fullmatch(r"https?://[\w.-]+(:\d{1,5})?(/[\w./~-]*)?", text):
        raise ValueError('must be the address of the site, such as "https://git.example.com"')
    return text.rstrip("/")


def _period(text: str) -> Millis:
    if (millis := parse_duration(text)) == 0:
        raise ValueError('must be longer than 0, such as "1m"')
    return millis


_NEEDS = (
    ("lark_secret", "lark_webhook"),
    ("lark_encrypt_key", "lark_verification_token"),
    ("lark_verification_token", "lark_encrypt_key"),
)

_PARSERS: dict[str, Callable[[str], object]] = {
    "home": _folder,
    "runtime_root": _folder,
    "redis_url": _redis_url,
    "namespace": _namespace,
    "lease_ttl": _lease,
    "shutdown_grace": parse_duration,
    "capabilities": _names,
    "module_path": _folders,
    "site": str,
    "monitor_slots": _positive,
    "stall_misses": _positive,
    "stall_turns": _positive,
    "history_limit": _positive,
    "log_limit": _positive,
    "provider_timeout": parse_duration,
    "api_token": str,
    "log_level": _level,
    "health_file": _folder,
    "notify": _notify_urls,
    "lark_webhook": _webhook,
    "lark_secret": str,
    "lark_encrypt_key": str,
    "lark_verification_token": str,
    "lark_senders": _senders,
    "sandbox": _one_of("required"),
    "sandbox_network": _names,
    "sandbox_read": _paths,
    "sandbox_write": _paths,
    "forge": _one_of("github", "gitea"),
    "forge_url": _site,
    "forge_token": str,
    "forge_secret": str,
    "forge_poll": _period,
    "retention": _period,
}
