"""Runs git under the turn's lease, with no hooks, prompts or background work."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from loopx.errors import LeaseLost, WorkspaceError
from loopx.model.process import Ending, Runner
from loopx.model.text import printable, tail
from loopx.model.units import MINUTE, format_duration

TIME_LIMIT = 15 * MINUTE

_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.ignoreStat=false",
    "core.quotePath=false",
    "core.safecrlf=false",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "push.followTags=false",
    "push.gpgSign=false",
    "submodule.recurse=false",
)
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
}
_REPOSITORY_VARIABLE = re.compile(
    "GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|PREFIX|NAMESPACE|QUARANTINE_PATH"
    "|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|[A-Z]+_PATHSPECS)"
)


class GitRefused(WorkspaceError):
    """Git ran to its end and reported a failure."""


@dataclass(frozen=True)
class Git:
    runner: Runner
    cwd: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    strict: bool = False
    """Whether a warning is a failure."""

    def using(self, **variables: str | Path) -> "Git":
        added = {name: str(value) for name, value in variables.items()}
        return replace(self, variables={**self.variables, **added})

    def __call__(self, *arguments: str, stdin: bytes = b"") -> str:
        """What git printed, less the last line break."""
        self.runner.ensure_held()
        output = bytearray()
        errors = bytearray()
        finished = self.runner.run(
            ("git", *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments),
            cwd=self.cwd,
            env={**git_environment(), **self.variables},
            timeout=TIME_LIMIT,
            stdin=stdin,
            on_stdout=output.extend,
            on_stderr=errors.extend,
            stoppable=False,
        )
        if finished.ok and not (self.strict and errors):
            return os.fsdecode(bytes(output)).removesuffix("\n")
        self.runner.ensure_held()
        name = f"git {arguments[0]}"
        if finished.ending is Ending.STOPPED:
            raise LeaseLost(f"The lease ended during {name}.")
        if finished.ending is Ending.TIMED_OUT:
            raise WorkspaceError(f"{name} did not end within {format_duration(TIME_LIMIT)}.")
        if finished.ending is Ending.NOT_STARTED:
            raise WorkspaceError(f"git could not start: {finished.output}. Is it installed?")
        said = without_credentials(printable(errors.decode(errors="replace")).strip())
        failure = GitRefused if finished.code >= 0 else WorkspaceError
        raise failure(f"{name} failed: {tail(said, 1500) or f'status {finished.code}'}")

    def attempt(self, *arguments: str) -> str | None:
        """None where git's answer is no."""
        try:
            return self(*arguments)
        except GitRefused:
            return None

    def names(self, command: str, *arguments: str) -> list[str]:
        return self(command, "-z", *arguments).split("\0")[:-1]


def name_list(names: Iterable[str]) -> bytes:
    """Standard input for `-z --stdin`."""
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def git_environment() -> dict[str, str]:
    # A host can configure a filter that git then runs, so git gets none of the fleet's secrets.
    inherited = without_repository_variables(os.environ).items()
    kept = {name: value for name, value in inherited if not name.startswith(("LOOPX_", "CELERY_"))}
    return kept | _NO_PROMPTS


def without_repository_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Drop what would point git at another repository, as when LoopX is started by a hook."""
    return {name: value for name, value in env.items() if not _REPOSITORY_VARIABLE.fullmatch(name)}


def without_credentials(text: str) -> str:
    return re.sub(r"(https?://)[^/\s]*@", r"\1", text)
