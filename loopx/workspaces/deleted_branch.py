"""Tells a branch that was deleted after its merge from one that took validated work with it."""

from loopx.errors import WorkspaceError
from loopx.workspaces.location import Kind
from loopx.workspaces.repository import Repository


def require_merged(repository: Repository, last_commit: str, base: str) -> None:
    """Or the goal would go on, and could complete, without the work of todos that are done."""
    if _is_merged(repository, last_commit, base):
        return
    branch = repository.location.branch

    def make_at(commit: str) -> str:
        if repository.location.kind is Kind.REMOTE:
            return f"`git push origin {commit[:12]}:refs/heads/{branch}`"
        return f"`git branch {branch} {commit[:12]}`"

    raise WorkspaceError(
        f"The goal's branch is gone, and its base may lack its work. To keep that work, run "
        f"{make_at(last_commit)}. To go on from the base, run {make_at(base)}."
    )


def _is_merged(repository: Repository, commit: str, base: str) -> bool:
    """After a squash or a rebase, the base has the changes and not the commit."""
    fork = repository.git.attempt("merge-base", commit, base)
    if fork is None or fork == commit:
        return fork == commit
    tree = repository.tree_of(commit)
    if tree == repository.tree_of(fork):
        return True
    squashed = repository.commit(tree, "The branch as one commit", fork)
    return repository.replay(squashed, base) == repository.tree_of(base)
