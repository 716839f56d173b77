"""GitHub and Gitea, behind one interface: `base.Forge`."""

import re
from urllib.parse import urlsplit

from loopx.integrations.forge.api import ForgeError, Memory
from loopx.integrations.forge.base import Forge
from loopx.integrations.forge.gitea import Gitea
from loopx.integrations.forge.github import SITE, GitHub
from loopx.settings import Settings


def connect(settings: Settings, repository: str, memory: Memory) -> Forge:
    """One repository, named `owner/name`, on the configured site. Sends no request."""
    if not settings.forge_token:
        raise ForgeError("LOOPX_FORGE_TOKEN is not set", "Set it for every worker")
    kind = Gitea if settings.forge == "gitea" else GitHub
    return kind(site_of(settings), settings.forge_token, repository, memory, settings.forge_poll)


def site_of(settings: Settings) -> str:
    if settings.forge == "gitea" and not settings.forge_url:
        raise ForgeError("LOOPX_FORGE_URL is not set", "Set it to the address of your Gitea")
    return settings.forge_url or SITE


def repository_of(remote: str, site: str) -> str:
    """The `owner/name` in a git remote's address, which must not be on another site.

    A path, or an SSH host with no dot (an alias in its configuration), is taken on trust.
    """
    short = re.fullmatch(r"(?:[^@/]+@)?([^:/]+):(?!//)(.*)", remote)
    parts = urlsplit(f"ssh://{short[1]}/{short[2]}" if short else remote)
    host, ours = parts.hostname or "", urlsplit(site).hostname or ""
    is_alias = "." not in host and not (parts.scheme.startswith("http") and site == SITE)
    if not is_alias and host not in (ours, f"ssh.{ours}", f"www.{ours}"):
        fix = "Set LOOPX_FORGE and LOOPX_FORGE_URL to the site that has it"
        raise ForgeError(f"the repository is on {host}, and the forge is {site}", fix)
    found = re.search(r"/(\w[\w.-]*/(?!\.\.?/?$)[\w.-]+?)(?:\.git)?/?$", parts.path, re.ASCII)
    if found is None:
        fix = f"Use an address such as {site}/owner/name.git"
        raise ForgeError("the repository's address does not end in an owner and a name", fix)
    return found[1]
