"""The model services that a meter can call: the worker's keys and addresses for them."""

import os
from dataclasses import dataclass, field

from loopx.model.host import Obstacle

_KEYS = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "openai": ("OPENAI_API_KEY", "CODEX_API_KEY"),
}


@dataclass(frozen=True)
class Service:
    maker: str
    url: str
    """What takes the place of `/v1` in a host's request."""
    key: str = field(repr=False)
    header: str

    @property
    def authorisation(self) -> dict[str, str]:
        return {self.header: self.key if self.header == "x-api-key" else f"Bearer {self.key}"}


def service_of(maker: str) -> Service | None:
    """Return the service of "anthropic" or "openai", or None if the worker has no key for it."""
    variable = next((name for name in _KEYS[maker] if os.environ.get(name, "").strip()), None)
    if variable is None:
        return None
    base = os.environ.get(f"{maker.upper()}_BASE_URL", "").strip().rstrip("/")
    if maker == "anthropic":
        url = f"{base or 'https://api.anthropic.com'}/v1"
    else:
        url = base or "https://api.openai.com/v1"
    header = "x-api-key" if variable == "ANTHROPIC_API_KEY" else "authorization"
    return Service(maker, url, os.environ[variable].strip(), header)


def missing_key(variables: tuple[str, ...]) -> Obstacle | None:
    """Return an obstacle unless the worker has a key of a service that these variables are for."""
    if any(service_of(maker) for maker, names in _KEYS.items() if set(names) & set(variables)):
        return None
    return Obstacle(
        "host.meter needs an API key, and this worker has none. A subscription login has no key "
        "that the meter could keep",
        f"Start the worker with {' or '.join(variables)} set, or remove host.meter",
    )
