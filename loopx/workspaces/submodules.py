"""Checked-out submodules, of which a commit records nothing but the commit that each is at."""

from collections.abc import Iterator

from loopx.workspaces.git import Git

_GITLINK = "160000"
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "LoopX"), ("EMAIL", "loopx@localhost"))
}


def stash_edits(worktree: Git) -> tuple[str, ...]:
    """Checks must not pass on edits that no commit can hold. Names the submodules that had some."""
    edited = []
    for name, _, git in _checked_out(worktree):
        if git("status", "--porcelain", "--untracked-files=no", "--ignore-submodules"):
            git("reset", "--quiet")  # A merge that is half done cannot be stashed.
            git.using(**_IDENTITY)("stash", "push", "--message", "Edits that LoopX cannot commit")
            edited.append(f"{name} (a submodule: its edits are in its stash)")
    return tuple(edited)


def follow_index(worktree: Git) -> None:
    """Put each submodule at the commit that the index names."""
    for _, commit, git in _checked_out(worktree):
        if git.attempt("checkout", "--quiet", "--force", "--detach", commit) is None:
            git("fetch", "--quiet")
            git("checkout", "--quiet", "--force", "--detach", commit)


def _checked_out(worktree: Git) -> Iterator[tuple[str, str, Git]]:
    if not (worktree.cwd / ".gitmodules").exists():
        return
    for entry in worktree.names("ls-files", "--stage"):
        mode, commit, _ = entry.split(" ", 2)
        if mode == _GITLINK:
            name = entry.partition("\t")[2]
            folder = worktree.cwd / name
            git = Git(worktree.runner, folder).using(GIT_DIR=folder / ".git", GIT_WORK_TREE=folder)
            if not folder.is_symlink() and (folder / ".git").exists():
                yield name, commit, git
