"""Puts a sealed commit on the goal's branch."""

from loopx.errors import WorkspaceError
from loopx.model.workspace import Sealed
from loopx.workspaces.git import GitRefused
from loopx.workspaces.location import Kind
from loopx.workspaces.repository import Repository


def publish(repository: Repository, sealed: Sealed) -> bool:
    """Whether the branch now ends at this very commit."""
    tip = repository.tip()
    if repository.resolve(sealed.commit) is None:
        repository.fetch_kept()
        if repository.resolve(sealed.commit) is None:
            raise WorkspaceError(
                f"Commit {sealed.commit} is not in the repository. The worker that made it "
                "could not push it: start that worker again, and it will."
            )
    try:
        _advance(repository, sealed, tip)
    except GitRefused:
        expected, tip = tip, repository.tip()
        if tip == expected:
            raise
        _advance(repository, sealed, tip)
    own_ref = f"{repository.kept_refs}/sealed/{sealed.commit[:12]}"
    repository.drop([own_ref, *repository.superseded_by(sealed.commit)])
    return tip in (None, sealed.parent, sealed.commit)


def _advance(repository: Repository, sealed: Sealed, tip: str | None) -> None:
    if tip is None or tip == sealed.parent:
        repository.move_branch(sealed.commit, tip)
    elif not repository.contains(tip, sealed.commit):
        repository.move_branch(_merge(repository, sealed, tip), tip)


def _merge(repository: Repository, sealed: Sealed, tip: str) -> str:
    """Join the turn to the commits that a person added while it ran."""
    branch, any_turn = repository.location.branch, repository.turn_trailer()
    if not repository.contains(tip, sealed.parent):
        cause = "was rewritten"
    elif repository.git("rev-list", f"--grep=^{any_turn}", f"{sealed.parent}..{tip}"):
        cause = "got a later turn's work"
    elif tree := repository.replay(sealed.commit, tip):
        message = f"Merge a turn into {branch}\n\n{repository.turn_trailer('merge')}"
        return repository.commit(tree, message, tip, sealed.commit)
    else:
        cause = "got conflicting commits"
    ref = f"{repository.kept_refs}/sealed/{sealed.commit[:12]}"
    cure = f"run `git merge {ref}`"
    if repository.location.kind is Kind.REMOTE:  # A clone lacks that ref.
        cure = f"run `git pull --no-rebase origin {ref}` and push"
    raise WorkspaceError(
        f"{branch} {cause} while the turn ran. On it, {cure}, and the goal goes on. "
        "With `-s ours`, that drops the turn's work."
    )
