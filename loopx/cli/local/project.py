"""What a repository's own files say about how to set it up and test it."""

import json
import os
import re
import shlex
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pathspec import GitIgnoreSpec


class Language(NamedTuple):
    tests: str
    """Patterns of its tests and their configuration."""
    variables: str
    """A pattern for the variables that can name a package mirror."""
    settings: str
    """The files that can."""


class Tool(NamedTuple):
    signs: str
    """Any of these files shows that the project uses it."""
    language: Language
    setup: str
    test: str


_PYTHON = Language(
    "tests/** test/** test_*.py *_test.py conftest.py pytest.ini tox.ini setup.cfg pyproject.toml",
    "(PIP|UV|POETRY)_.*",
    "/etc/pip.conf /etc/uv/uv.toml ~/.pip/pip.conf ~/.config/pip/pip.conf ~/.config/uv/uv.toml "
    "~/.config/pypoetry/config.toml uv.toml",
)
_NODE = Language(
    "test/** tests/** __tests__/ *.test.* *.spec.* jest.config.* vitest.config.* vite.config.* "
    ".mocharc.* package.json",
    "(NPM_CONFIG|YARN|COREPACK)_.*",
    "/etc/npmrc ~/.npmrc ~/.yarnrc ~/.yarnrc.yml .npmrc .yarnrc .yarnrc.yml",
)
_RUST = Language("tests/** Cargo.toml", "CARGO_.*", "~/.cargo/config.toml .cargo/config.toml")
_GO = Language("*_test.go testdata/", "GOPROXY", "~/.config/go/env")
_ANY = Language("tests/** test/** Makefile", "", "")

TOOLS = {
    "uv": Tool("uv.lock", _PYTHON, "uv sync{uv}", "uv run {with_pytest}pytest -q"),
    "Poetry": Tool(
        "poetry.lock",
        _PYTHON,
        "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install{poetry}",
        "poetry run pytest -q",
    ),
    "pip": Tool(
        "pyproject.toml setup.py requirements*.txt",
        _PYTHON,
        "python3 -m venv .venv && .venv/bin/pip install -q{pip} pytest",
        ".venv/bin/python -m pytest -q",
    ),
    "pnpm": Tool("pnpm-lock.yaml", _NODE, "pnpm install --frozen-lockfile", "pnpm test"),
    "yarn": Tool("yarn.lock", _NODE, "yarn install --frozen-lockfile", "yarn test"),
    "npm": Tool("package-lock.json npm-shrinkwrap.json", _NODE, "npm ci", "npm test"),
    "npm, with no lock": Tool("package.json", _NODE, "npm install --no-package-lock", "npm test"),
    "Cargo": Tool("Cargo.toml", _RUST, "cargo fetch", "cargo test"),
    "Go": Tool("go.mod", _GO, "go mod download", "go test ./..."),
    "make": Tool("Makefile", _ANY, "", "make {target}"),
}
"""For one language, the first that fits is used."""

_REQUIREMENTS = (
    r"(requirements/)?(requirements|dev|tests?|base)([-_](dev|tests?|requirements))?\.txt"
)
_NOT_THE_PROJECTS = {".git", "node_modules", ".venv", "venv", "target", "vendor", ".tox"}
_MIRROR_LINE = re.compile("index|registry|proxy|url|find.links", re.I)
_LOCKED = re.compile(r'(?:registry =|url =|resolved"?:?) "https?://([\w.-]+(?::\d+)?)/')
_LOGIN = re.compile(r"://[^/\s]*@|_auth|token|password", re.I)


class Project(NamedTuple):
    tools: list[str]
    setup: str
    test: str
    protected: list[str]


class Mirrors(NamedTuple):
    """What a project's tools need in order to reach their packages."""

    hosts: list[str]
    variables: list[str]
    paths: list[str]
    """Settings and local packages, which a sandbox must show."""
    withheld: list[str]
    """Settings that hold a login, which the host would see too."""


def detect(folder: Path) -> Project:
    """Find the project's tools. A language with no tests is passed over, if another has some."""
    found: dict[Language, str] = {}
    for name, tool in TOOLS.items():
        if any(next(folder.glob(sign), None) for sign in tool.signs.split()):
            found.setdefault(tool.language, name)
    files, words = _files(folder), _python_words(folder)
    target = re.findall(r"^(test|check)\s*:(?!=)", _text(folder / "Makefile"), re.M)
    script = str(_table(folder / "package.json", "scripts").get("test", "no test specified"))
    has_tests = {
        _PYTHON: _any_match("test_*.py *_test.py", files),
        _NODE: "no test specified" not in script,
        _ANY: bool(target),
    }
    tested = [name for language, name in found.items() if has_tests.get(language, True)]
    tested = [name for name in tested if name != "make"] or tested
    used = tested if tested and tested != ["make"] else list(found.values())
    words["target"] = max(target, default="")
    patterns = (pattern for name in used for pattern in TOOLS[name].language.tests.split())
    return Project(
        used,
        " && ".join(filter(None, (TOOLS[name].setup.format(**words) for name in used))),
        " && ".join(TOOLS[name].test.format(**words) for name in tested),
        [pattern for pattern in dict.fromkeys(patterns) if _any_match(pattern, files)],
    )


def mirrors_of(folder: Path, project: Project) -> Mirrors:
    """Find the package mirrors that the user's variables and settings name."""
    found, pyproject = Mirrors([], [], [], []), folder / "pyproject.toml"
    named = [str(_table(pyproject, "tool", "uv").get("index"))]
    named.append(str(_table(pyproject, "tool", "poetry").get("source")))
    for language in (TOOLS[name].language for name in project.tools):
        for name, value in sorted(os.environ.items()):
            is_ours = re.fullmatch(language.variables, name, re.I) and _MIRROR_LINE.search(name)
            if is_ours and re.search("://|^/", value):
                named.append(value)
                (found.withheld if _LOGIN.search(value) else found.variables).append(name)
        for name in language.settings.split():
            text = _text(folder / os.path.expanduser(name))
            lines = [line for line in text.splitlines() if not line.lstrip().startswith(("#", ";"))]
            lines = [line for line in lines if _MIRROR_LINE.search(line) or line[:1].isspace()]
            named += lines
            if lines and name.startswith("~"):
                (found.withheld if _LOGIN.search(text) else found.paths).append(name)
    for place in re.findall(
        r"""(?:https?://|file://|(?<![^\s=])/(?!/))[^\s"',|]+""", "\n".join(named)
    ):
        with suppress(ValueError):
            url = urlsplit(place)
            if url.hostname and url.scheme != "file" and "$" not in url.hostname:
                found.hosts.append(url.netloc.rpartition("@")[2].lower())
            elif not url.hostname and os.path.isdir(url.path):
                # An index's pages link to the packages beside it.
                found.paths.append(url.path.rstrip("/").removesuffix("/simple"))
    return Mirrors(*(list(dict.fromkeys(each)) for each in found))


def locked_hosts(folder: Path, project: Project) -> list[str]:
    """List the hosts that the project's lock files download from."""
    locks = (sign for name in project.tools for sign in TOOLS[name].signs.split() if "lock" in sign)
    return sorted({host for lock in locks for host in _LOCKED.findall(_text(folder / lock))})


def _python_words(folder: Path) -> dict[str, str]:
    """Work out the arguments that make each Python tool install what the tests need."""
    pyproject = folder / "pyproject.toml"
    extra = _with_pytest(_table(pyproject, "project", "optional-dependencies"))
    groups = _table(pyproject, "dependency-groups")
    group = _with_pytest(groups)
    pip = [
        word
        for path in sorted((*folder.glob("*.txt"), *folder.glob("requirements/*.txt")))
        if re.fullmatch(_REQUIREMENTS, name := path.relative_to(folder).as_posix())
        for word in ("-r", name)
    ]
    is_package = _table(pyproject, "project") or _table(pyproject, "build-system")
    if is_package or (folder / "setup.py").exists():
        pip += ["-e", f".[{extra}]" if extra else "."]
    pip += [each for each in groups.get(group, ()) if isinstance(each, str) and each != "pytest"]
    uv = ["--group", group] if group else ["--extra", extra] if extra else []
    words = {"pip": pip, "uv": uv, "poetry": ["--extras", extra] if extra else []}
    is_locked = "pytest" in _text(folder / "uv.lock") + _text(pyproject)
    return {
        "with_pytest": "" if is_locked else "--with pytest ",
        **{name: "".join(f" {shlex.quote(word)}" for word in each) for name, each in words.items()},
    }


def _with_pytest(groups: dict[str, Any]) -> str:
    """Name the smallest group of dependencies that has pytest."""
    having = [name for name, members in groups.items() if "pytest" in str(members)]
    return min(having, key=lambda name: len(str(groups[name])), default="")


def _files(folder: Path) -> list[str]:
    found: list[str] = []
    for root, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in _NOT_THE_PROJECTS]
        found += (os.path.relpath(os.path.join(root, name), folder) for name in names)
    return found


def _any_match(patterns: str, files: list[str]) -> bool:
    return any(GitIgnoreSpec.from_lines(patterns.split()).match_files(files))


def _table(path: Path, *keys: str) -> dict[str, Any]:
    """Read a table of a JSON or TOML file. It is empty if the file is missing or broken."""
    with suppress(ValueError, LookupError, TypeError):
        found = (json.loads if path.suffix == ".json" else tomllib.loads)(_text(path))
        for key in keys:
            found = found[key]
        return dict(found)
    return {}


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text("utf-8-sig", "replace")
    return ""
