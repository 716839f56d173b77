"""What LoopX reads from a repository's commits."""

import os

from loopx.model.limits import DIFF_CHARS
from loopx.model.text import head, printable
from loopx.workspaces.patterns import read_rules
from loopx.workspaces.repository import TURN_TRAILER, Repository


def describe(repository: Repository, parent: str, commit: str) -> str:
    """A summary of the files and the start of the patch."""
    # Through a file, so that a huge patch never sits in the worker's memory.
    patch = repository.location.own / "scratch-patch"
    summary = ("--stat=100", "--stat-count=50", "--patch", "--find-renames")
    repository.git("diff-tree", *summary, f"--output={patch}", parent, commit)
    with patch.open(encoding="utf-8", errors="replace") as file:
        return head(printable(file.read(DIFF_CHARS + 1)), DIFF_CHARS)


def ignore_rules(repository: Repository, tip: str) -> dict[bytes, bytes]:
    """The ignore rules of the last commit that a person made, by folder."""
    git = repository.git
    not_a_turn = ("--invert-grep", f"--grep=^{TURN_TRAILER}: ")
    commit = git("rev-list", "-1", "--first-parent", *not_a_turn, tip) or tip
    rules = {b"": read_rules(repository.git_dir / "info/exclude")}
    for name in git.names("ls-tree", "-r", "--full-tree", "--name-only", commit):
        if os.path.basename(name) == ".gitignore":
            folder = os.fsencode(name.removesuffix(".gitignore"))
            text = os.fsencode(git("cat-file", "blob", f"{commit}:{name}"))
            rules[folder] = rules.get(folder, b"") + text
    return rules
