"""Which addresses a sandboxed program may reach. These rules do no I/O."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple

_ADDRESS = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_*.-]{1,253}?)\.?)(?::([0-9]{1,5}))?")
_LOCAL_NAMES = (".localhost", ".local", ".internal", ".lan", ".home.arpa")
_SITE_LOCAL = ip_network("fec0::/10")
_WRAPS_IPV4 = tuple(map(ip_network, ("::ffff:0:0/96", "::/96", "64:ff9b::/96")))


class Address(NamedTuple):
    host: str
    port: int | None = None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @property
    def is_loopback(self) -> bool:
        number = _as_number(self.host)
        return number.is_loopback if number else self.host == "localhost"


def parse_address(text: str) -> Address | None:
    """Read HOST or HOST:PORT."""
    if not (found := _ADDRESS.fullmatch(text.lower())) or int(found[3] or 1) not in range(1, 65536):
        return None
    return Address(found[1] or found[2], int(found[3]) if found[3] else None)


def is_public(host: str) -> bool:
    """Say whether a number, or by its look a name, lies beyond this machine and its networks."""
    if number := _as_number(host):
        return number.is_global and not (number.is_multicast or number in _SITE_LOCAL)
    return "." in host and not host.endswith(_LOCAL_NAMES)


@dataclass(frozen=True)
class Network:
    lists: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Allow-lists, by the name of their setting. An address must be on all of them."""
    own: tuple[str, ...] = ()
    """Open whatever the lists say: the host's model service, or the meter."""
    guarded_ports: tuple[int, ...] = ()
    """Redis's. Only an entry that names the port opens one."""

    def refusal(self, target: Address, *, public: bool) -> str | None:
        """Return why the target is refused, with the line that would allow it, or None."""
        if self._has(self.own, target, public):
            return None
        lacking = [name for name, some in self.lists.items() if not self._has(some, target, public)]
        if self.lists and not lacking:
            return None
        entry = target.host if target.port in (80, 443) and public else str(target)
        lines = " and ".join(_line(name, self.lists[name], entry) for name in lacking)
        return f"The sandbox refused {target}. To allow it, {lines}"

    def loopback_ports(self) -> dict[int, Address]:
        """Return the allowed ports of this machine. Programs use no proxy to reach those."""
        entries = _parsed(text for some in (self.own, *self.lists.values()) for text in some)
        return {
            entry.port: entry
            for entry in entries
            if entry.port and entry.port >= 1024 and entry.is_loopback
            if not self.refusal(entry, public=False)
        }

    def _has(self, entries: Iterable[str], target: Address, public: bool) -> bool:
        any_port = () if target.port in self.guarded_ports else (None,)
        return any(
            host == target.host
            or (public and host.startswith("*") and target.host.endswith(host[1:]))
            for host, port in _parsed(entries)
            if port in (target.port, *any_port)
        )


def _line(name: str, entries: tuple[str, ...], entry: str) -> str:
    if name.isupper():
        return f"start the worker with {name}={','.join((*entries, entry))}"
    quoted = ", ".join(f'"{each}"' for each in (*entries, entry))
    return f"put under [sandbox]: {name} = [{quoted}]"


def _parsed(entries: Iterable[str]) -> list[Address]:
    return [address for entry in entries if (address := parse_address(entry))]


def _as_number(host: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        number = ip_address(host)
        if isinstance(number, IPv4Address) or number.is_loopback:
            return number
        if any(number in network for network in _WRAPS_IPV4):
            return IPv4Address(int(number) & 0xFFFFFFFF)
        return number.sixtofour or number
    return None
