"""What a turn needs from its workspace and branch. `loopx.workspaces` has the implementations."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from loopx.model.host import Obstacle
from loopx.model.spec import Command


class Opening(Struct, frozen=True):
    needs_setup: bool = False
    """The workspace is new, `setup` was edited, or a host removed what it made."""
    set_aside: str = ""
    """The ref that keeps edits which a crashed turn left behind."""
    held_missing: str = ""
    """Why the held edits are not in the workspace, if they are not."""
    keeps_every_edit: bool = False
    """Nothing can be set aside here, so refused turns' edits are still in place."""
    tip: str = ""
    """The commit that the workspace was opened at. Empty without git."""
    conflicts: tuple[str, ...] = ()
    """Files that were left with conflict markers, for the host to resolve."""


class Edits(Struct, frozen=True):
    changed: bool = False
    """Whether anything that counts differs from when the workspace was opened for this turn."""
    protected: tuple[str, ...] = ()
    """The protected paths that were edited, deleted or added. They have been restored."""
    unresolved: tuple[str, ...] = ()
    """Files that still have the conflict markers of a merge."""
    left_out: tuple[str, ...] = ()
    """Folders that are not ignored and will not be committed, such as a virtual environment."""
    needs_setup: bool = False
    """The host removed what `setup` made. Run it and `finish_setup` again before the checks."""


class Sealed(Struct, frozen=True, omit_defaults=True):
    """Validated work as a commit that is not on the goal's branch yet."""

    commit: str
    parent: str
    """Its first parent: the tip that the workspace was opened at."""
    diff: str = ""
    """A summary of the files and the start of the patch, for people."""
    files: tuple[str, ...] = ()
    """The changed paths, at most 100."""


class Published(Struct, frozen=True, array_like=True):
    """Validated work that reached the goal's branch."""

    commit: str
    turn_key: str


class Merged(Struct, frozen=True):
    commit: str = ""
    """Empty on a conflict."""
    conflicts: tuple[str, ...] = ()
    detail: str = ""
    """On a conflict, for a prompt: each side's subjects, and then the hunks."""


class Position(Struct, frozen=True):
    """Where the branch stands against its base."""

    name: str
    base: str
    tip: str
    ahead: int
    behind: int
    conflicts: tuple[str, ...]


class Mounts(Struct, frozen=True):
    """What a sandbox must show for git to work in the workspace, commits included."""

    write: tuple[Path, ...]
    read: tuple[Path, ...] = ()


class Branch(Protocol):
    """A goal's branch and its base. Methods raise WorkspaceError or LeaseLost.

    It touches no workspace's files, and several slots, workers and machines can use it at once.
    A commit that `seal` or `keep` made can be reached from all of them.
    """

    def tip(self) -> str | None:
        """Find where the branch is. None: there is no branch yet."""

    def base_tip(self) -> str:
        """Find where the base is."""

    def base_branch(self) -> str:
        """Name the base. A tag, a commit or a detached head is an error."""

    def contains(self, tip: str, commit: str) -> bool: ...

    def tree_of(self, commit: str) -> str: ...

    def has_turn(self, tip: str, turn_key: str) -> str | None:
        """Find the commit with that turn's trailer, in the recent history of `tip`."""

    def apply(self, onto: str, sealed: Sealed) -> Merged:
        """Replay a turn's commit on a newer tip, with its message and any further parents.

        The result is the commit itself if `onto` is its parent, and `onto` if it adds nothing.
        """

    def merge(self, onto: str, commit: str, message: str, *, squash: bool = False) -> Merged:
        """Merge as git would, by fast-forward where it can. No ref moves."""

    def revert(self, onto: str, commit: str, message: str) -> Merged:
        """Undo what a commit did to its first parent. No ref moves."""

    def publish(self, commit: str, expected: str) -> bool:
        """Move the branch by compare-and-set. False: it has moved elsewhere. Safe to repeat."""

    def move_base(self, commit: str, expected: str) -> bool:
        """As `publish`, for the base. One that is checked out moves as by `git merge --ff-only`."""

    def keep(self, name: str, commit: str) -> str:
        """Make the ref `refs/loopx/<goal>/<name>`, and return it."""

    def release(self, commit: str) -> None:
        """Drop a commit's `sealed/` or `held/` ref, and those of the edits that it replaced."""

    def position(self) -> Position | None:
        """Compare the branch with its base, with no long wait. None: there is no branch yet."""

    def patch(self, commit: str | None = None) -> str:
        """Return the whole patch of one commit, or of the branch against its merge base."""

    def is_merged(self) -> bool:
        """Whether the base has the branch's work, squashed or not."""

    def push_to_origin(self, commit: str, expected: str | None) -> bool:
        """As `publish`, for the branch on the goal's URL or on its folder's origin."""

    def fetch_from_origin(self, branch: str) -> str | None:
        """Fetch a branch from there, and return its tip."""

    def spare_refs(self) -> dict[str, bool]:
        """List the refs under `refs/loopx/<goal>/`, and whether each one's work is on a branch."""

    def drop_refs(self, refs: Iterable[str]) -> None: ...


class Workspace(Protocol):
    """One turn's view of a workspace. Methods raise WorkspaceError or LeaseLost.

    A turn calls `open`, runs its host, calls `review`, runs its checks, and then ends with
    `seal`, `hold` or `set_aside`.
    """

    @property
    def path(self) -> Path:
        """Where hosts and checks run."""

    @property
    def branch(self) -> Branch | None:
        """None without git."""

    def mounts(self) -> Mounts: ...

    def open(
        self,
        held: str,
        *,
        unstarted: bool = False,
        last: Published | None = None,
        at: str = "",
        merging: str = "",
        rework: bool = False,
    ) -> Opening:
        """Bring the workspace to the branch's tip or `at`, plus a held or sealed commit's edits.

        The branch of a goal that is `unstarted` first catches up with its base. A deleted branch
        is made again only if its base has the work that was published `last`. Held edits that
        conflict are given up, or with `rework` left with markers. `merging` starts a merge of
        that commit, which `seal` records as a second parent.
        """

    def finish_setup(self) -> None:
        """Record that `setup` has passed here. What it made is no turn's edit."""

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """Change `base` so that programs use this workspace's code and no other copy."""

    def inspect(self, env: Mapping[str, str], commands: Sequence[Command] = ()) -> Obstacle | None:
        """Say so if these checks would test some other copy of the code."""

    def dependency_hint(self) -> str:
        """Suggest a `setup` line, if only the user's checkout has its dependencies installed."""

    def review(self) -> Edits:
        """See what the host changed, and restore the protected files."""

    def begin_check(self) -> None:
        """Undo what earlier checks wrote, where that can be done."""

    def end_check(self) -> tuple[str, ...]:
        """Restore the protected paths that a check touched, and name them."""

    def has_edits_of(self, turn_key: str) -> bool:
        """Whether `seal` would commit that turn's edits: no other has opened the workspace."""

    def seal(self, message: str, trailers: Mapping[str, str] = {}) -> Sealed | None:
        """Commit the reviewed edits without moving the branch. None: there is nothing to commit.

        `message` cannot forge a trailer.
        """

    def hold(self) -> str:
        """Keep unvalidated edits for the next turn. Returns what to pass to its `open`."""

    def set_aside(self) -> str:
        """Undo this turn's edits where that can be done. Returns the ref that keeps them, or ""."""

    def close(self) -> None:
        """End a turn in which no host ran. What its checks left behind is nobody's edit."""

    def checkout(self, commit: str) -> AbstractContextManager["Workspace"]:
        """Make a fresh checkout of a commit, for `setup` and `accept`, and remove it afterwards.

        With no `setup`, this workspace's dependency folders are lent to it. If the workspace is
        open, the checkout takes its path, and only `uncommitted` may be called meanwhile.
        """

    def uncommitted(self) -> tuple[str, ...]:
        """Name up to 20 paths that are here and not in the commit, less caches and dependencies."""
