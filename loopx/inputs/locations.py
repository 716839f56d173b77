"""Readers of folders, URLs and refs. No message repeats a URL, since it may hold a secret."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from loopx.inputs.values import FUNCTION, quoted, word
from loopx.model.spec import is_git_url

_GIT_SCHEMES = ("https", "http", "ssh", "git", "file", "git+ssh")
_SHORT_GIT_URL = r"(?:\w[\w.+-]*@)?(?:\w[\w.-]*|\[[0-9A-Fa-f:]+\]):(?![-:]).+"
_NETWORK_HOST = r"(?:\*|(?:\*\.)?[\w-]+(?:\.[\w-]+)*|\[[0-9a-f:.]+\])(?::(?P<port>\d{1,5}))?"
_ACCESS_TOKEN = r"(?:gh[pousr]_|github_pat_|glpat-).*|\w{32,}"
_SECRET = "holds a password or a token, which would be stored and exported. Remove it"


def workspace(value: object) -> str:
    written = word(value)
    if written.startswith("-"):
        raise ValueError('starts with "-", which git would read as an option. Put "./" before it')
    if re.match(r"[A-Za-z]:(\\|/(?!/))", written):
        raise ValueError("is a Windows path. Write a folder that the workers can see")
    if not is_git_url(written):
        return written
    if re.match(r"[^/]*?::", written.partition("[")[0]):
        raise ValueError("names a git transport helper. Write an https, ssh, git or file URL")
    if "://" in written:
        return _url(written, _GIT_SCHEMES)
    if re.match("[^/@]*:[^/]*@", written):
        raise ValueError(_SECRET)
    if not re.fullmatch(_SHORT_GIT_URL, written):
        raise ValueError('is not a git URL. Write "https://host/path" or "git@host:path"')
    return written


def web_url(value: object) -> str:
    written = word(value)
    if " " in written:
        raise ValueError("holds a space. Write it as %20")
    return _url(written, ("https", "http"))


def provider(value: object) -> str:
    written = word(value)
    if "://" in written:
        return web_url(written)
    if not re.fullmatch(FUNCTION, written):
        raise ValueError('expected an https:// or http:// URL, or "module:function"')
    return written


def git_ref(value: object) -> str:
    written = word(value)
    if written.startswith("-"):
        raise ValueError('starts with "-", which git would read as an option. Name a branch')
    if re.search(r"^\+|\.\.|[\s:?*\[\\]", written):
        raise ValueError('is not a branch, a tag or a commit. Write one such as "main"')
    return written


def inner_path(value: object) -> str:
    """A path or a pattern that stays inside the workspace."""
    written = word(value)
    parts = written.removeprefix("!").split("/")
    if parts[0] in ("", "~") or ".." in parts:
        raise ValueError(f"{quoted(written)} leaves the workspace. Write a path relative to it")
    if re.search(r"\\(?![\[\]#! ])", written):
        raise ValueError(f'{quoted(written)} holds a backslash. Separate folders with "/"')
    if ", " in written:
        raise ValueError(f'{quoted(written)} looks like several paths. Write a list: ["a", "b"]')
    # As a pattern, "./tests" would match nothing.
    path = "/".join(part for part in parts if part != ".")
    if not path:
        raise ValueError(f"{quoted(written)} is the workspace itself. Name what is inside it")
    return f"!{path}" if written.startswith("!") else path


def network_host(value: object) -> str:
    written = word(value).lower()
    found = re.fullmatch(_NETWORK_HOST, written, re.ASCII)
    if not found or not 0 < int(found["port"] or 1) < 2**16:
        raise ValueError('expected HOST or HOST:PORT, such as "example.com" or "*.example.org:443"')
    return written


def absolute(path: str, folder: Path | None) -> str | None:
    """The path as seen from the folder. None if it is relative and there is no folder."""
    if os.path.isabs(path):
        return os.path.normpath(path)
    if folder is None:
        return None
    return os.path.realpath(folder / os.path.expanduser(path))


def _url(url: str, schemes: tuple[str, ...]) -> str:
    # A password with "/", "?" or "#" in it hides from urlsplit, but not from this.
    if re.match(r"[^/]*//(?:[^/@\[]*:(?![0-9]*/).*@|[^/]*:[^/]*@)", url):
        raise ValueError(_SECRET)
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname or "", parts.port
    except ValueError:
        raise ValueError("is not a URL: its host or port cannot be read") from None
    if parts.scheme not in schemes:
        raise ValueError(f"must start with one of {', '.join(f'{s}://' for s in schemes)}")
    if re.fullmatch(_ACCESS_TOKEN, parts.username or ""):
        raise ValueError(_SECRET)
    if host.startswith("-") or parts.netloc.startswith("-"):
        raise ValueError('has a host that starts with "-", which would be read as an option')
    if not host and parts.scheme != "file":
        raise ValueError('names no host. Write "https://host/path"')
    return parts.scheme + url[len(parts.scheme) :]
