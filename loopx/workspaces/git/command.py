"""Runs git under the turn's lease, with no hooks, prompts or background work."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from loopx.errors import LeaseLost, WorkspaceError
from loopx.model.process import Ending, Finished, Runner
from loopx.model.text import printable, tail
from loopx.model.units import MINUTE, SECOND, Millis, format_duration

Config = list[tuple[str, str]]
"""Git's settings, in order. A key can repeat."""

_ALWAYS = (
    ("core.hooksPath", "/dev/null"),
    ("core.fsmonitor", "false"),
    ("core.quotePath", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("push.followTags", "false"),
    ("push.gpgSign", "false"),
    ("submodule.recurse", "false"),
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


def git_environment() -> dict[str, str]:
    """Return the worker's environment, less the fleet's own variables, which hold secrets."""
    inherited = without_repository_variables(os.environ).items()
    kept = {name: value for name, value in inherited if not name.startswith(("LOOPX_", "CELERY_"))}
    return kept | _NO_PROMPTS


def without_repository_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Drop what would point git at another repository, as when LoopX is started by a hook."""
    return {name: value for name, value in env.items() if not _REPOSITORY_VARIABLE.fullmatch(name)}


class GitRefused(WorkspaceError):
    """Git ran to its end and reported a failure."""

    status = 0
    output = ""


@dataclass(frozen=True)
class Git:
    runner: Runner
    cwd: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    settings: tuple[tuple[str, str], ...] = _ALWAYS
    """Passed in the environment, so that no URL shows in a list of processes."""
    strict: bool = False
    """Whether a warning is a failure."""
    timeout: Millis = 15 * MINUTE
    supervised: bool = True
    """Supervision takes longer than a brief command does. One may do without it if it starts no
    program, and does no harm should it outlive the lease."""
    inherited: Mapping[str, str] = field(default_factory=git_environment, repr=False)

    def using(self, **variables: str | Path) -> "Git":
        added = {name: str(value) for name, value in variables.items()}
        return replace(self, variables={**self.variables, **added})

    def configured(self, settings: Iterable[tuple[str, str]]) -> "Git":
        return replace(self, settings=(*self.settings, *settings))

    def __call__(self, *arguments: str, stdin: bytes = b"", limit: int | None = None) -> str:
        """Return what git printed, up to about `limit` bytes, less the last line break."""
        return os.fsdecode(self.raw(*arguments, stdin=stdin, limit=limit)).removesuffix("\n")

    def raw(self, *arguments: str, stdin: bytes = b"", limit: int | None = None) -> bytes:
        self.runner.ensure_leased()
        output, errors = bytearray(), bytearray()

        def collect(data: bytes) -> None:
            if limit is None or len(output) < limit:
                output.extend(data)

        if not self.supervised:
            finished = self._run_unsupervised(arguments, stdin, output, errors)
        else:
            finished = self.runner.run(
                ("git", *arguments),
                cwd=self.cwd,
                env=self._environment(),
                timeout=self.timeout,
                stdin=stdin,
                on_stdout=collect,
                on_stderr=errors.extend,
                stoppable=False,
            )
        if finished.ok and not (self.strict and errors):
            return bytes(output)
        self.runner.ensure_leased()
        name = f"git {arguments[0]}"
        if finished.ending is Ending.STOPPED:
            raise LeaseLost(f"The lease ended during {name}.")
        if finished.ending is Ending.TIMED_OUT:
            raise WorkspaceError(f"{name} did not end within {format_duration(self.timeout)}.")
        if finished.ending is Ending.NOT_STARTED:
            raise WorkspaceError(f"git could not start: {finished.output}. Is it installed?")
        said = without_credentials(printable(errors.decode(errors="replace")).strip())
        message = f"{name} failed: {tail(said, 1500) or f'status {finished.code}'}"
        if finished.code < 0:
            raise WorkspaceError(message)
        refusal = GitRefused(message)
        refusal.status, refusal.output = finished.code, os.fsdecode(bytes(output))
        raise refusal

    def attempt(self, *arguments: str) -> str | None:
        """Run git, and return None where its answer is no."""
        try:
            return self(*arguments)
        except GitRefused:
            return None

    def names(self, command: str, *arguments: str) -> list[str]:
        return self(command, "-z", *arguments).split("\0")[:-1]

    def read_config(self, *options: str) -> Config:
        entries = (entry.partition("\n") for entry in self.names("config", *options, "--list"))
        return [(key, value if has_value else "true") for key, has_value, value in entries]

    def _run_unsupervised(
        self, arguments: tuple[str, ...], stdin: bytes, output: bytearray, errors: bytearray
    ) -> Finished:
        try:
            done = subprocess.run(
                ("git", *arguments),
                cwd=self.cwd,
                env=self._environment(),
                timeout=self.timeout / SECOND,
                input=stdin,
                capture_output=True,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            return Finished(Ending.TIMED_OUT)
        except (OSError, ValueError) as error:
            return Finished(Ending.NOT_STARTED, output=str(error))
        output += done.stdout
        errors += done.stderr
        return Finished(Ending.EXITED, done.returncode)

    def _environment(self) -> dict[str, str]:
        env = {**self.inherited, **self.variables}
        first = int(env.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate(self.settings, first):
            env[f"GIT_CONFIG_KEY_{number}"], env[f"GIT_CONFIG_VALUE_{number}"] = key, value
        env["GIT_CONFIG_COUNT"] = str(first + len(self.settings))
        return env


def name_list(names: Iterable[str]) -> bytes:
    """Encode standard input for `-z --stdin`."""
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def without_credentials(text: str) -> str:
    return re.sub(r"(https?://)[^/\s]*@", r"\1", text)
