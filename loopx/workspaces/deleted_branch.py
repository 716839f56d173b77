"""Tells a branch that was deleted after its merge from one that took validated work with it."""

from loopx.errors import WorkspaceError
from loopx.model.workspace import Published
from loopx.workspaces.location import Kind
from loopx.workspaces.repository import Repository


def require_merged(repository: Repository, last: Published, base: str) -> None:
    """Or the goal would go on, and could complete, without the work of todos that are done."""
    if _names_turn(repository, base, last.turn_key) or _has_changes(repository, base, last.commit):
        return
    branch = repository.location.branch

    def make_at(commit: str) -> str:
        if repository.location.kind is Kind.REMOTE:
            return f"`git push origin {commit[:12]}:refs/heads/{branch}`"
        return f"`git branch {branch} {commit[:12]}`"

    raise WorkspaceError(
        f"The goal's branch is gone, and its base may lack its work. To keep that work, run "
        f"{make_at(last.commit)} where that commit is. To go on from the base, run {make_at(base)}."
    )


def _names_turn(repository: Repository, base: str, turn_key: str) -> bool:
    """Merges and rebases keep a turn's trailer, and so do squashes with their default message."""
    trailer = repository.turn_trailer(turn_key)
    return bool(repository.git("rev-list", "-1", "--fixed-strings", f"--grep={trailer}", base))


def _has_changes(repository: Repository, base: str, commit: str) -> bool:
    """For a squash with a message of its own."""
    fork = repository.git.attempt("merge-base", commit, base)
    if fork is None or fork == commit:
        return fork == commit
    tree = repository.tree_of(commit)
    if tree == repository.tree_of(fork):
        return True
    squashed = repository.commit(tree, "The branch as one commit", fork)
    return repository.replay(squashed, base) == repository.tree_of(base)
