"""What a turn needs from its workspace. `loopx.workspaces` has the implementations."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from loopx.model.host import Obstacle


class Opening(Struct, frozen=True):
    needs_setup: bool = False
    set_aside: str = ""
    """The ref that keeps edits which a crashed turn left behind."""
    held_missing: str = ""
    """Why the held edits are not in the workspace, if they are not."""
    keeps_every_edit: bool = False
    """Nothing can be set aside here, so refused turns' edits are still in place."""


class Edits(Struct, frozen=True):
    changed: bool = False
    """Whether anything that counts differs from when the workspace was opened for this turn."""
    protected: tuple[str, ...] = ()
    """The protected paths that were edited, deleted or added. They have been restored."""


class Sealed(Struct, frozen=True, omit_defaults=True):
    """Validated work as a commit that is not on the goal's branch yet."""

    commit: str
    parent: str
    diff: str = ""
    """A summary of the files and the start of the patch, for people."""


class Published(Struct, frozen=True, array_like=True):
    """Validated work that reached the goal's branch."""

    commit: str
    turn_key: str


class Workspace(Protocol):
    """One turn's view of a workspace. Methods raise WorkspaceError or LeaseLost.

    A turn calls `open`, runs its host, calls `review`, and then ends in one of three ways:
    `seal` and `publish`, `hold`, or `set_aside`.
    """

    @property
    def path(self) -> Path:
        """Where hosts and checks run."""

    def open(self, held: str, *, unstarted: bool = False, last: Published | None = None) -> Opening:
        """Bring the workspace to the tip of the goal's branch, plus the edits that `hold` kept.

        The branch of a goal that is `unstarted` first catches up with its base. A deleted branch
        is made again only if its base has the work that was published `last`.
        """

    def finish_setup(self) -> None:
        """Record that `setup` has passed here. What it made is no turn's edit."""

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """`base`, changed so that programs use this workspace's code and no other copy."""

    def inspect(self, env: Mapping[str, str]) -> Obstacle | None:
        """Say so if the checks would test some other copy of the code."""

    def review(self) -> Edits:
        """See what the host changed, and restore the protected files."""

    def drop_later_edits(self) -> None:
        """Undo what checks have written since `review`, which the branch will never have."""

    def has_fallen_behind(self) -> bool:
        """Whether the branch has got commits since `open`."""

    def seal(self, message: str) -> Sealed | None:
        """Commit the reviewed edits without moving the branch. None: there is nothing to commit."""

    def publish(self, sealed: Sealed) -> bool:
        """Put the commit on the branch. False: the branch has other new commits too.

        Safe to repeat, on any worker, and without `open`.
        """

    def hold(self) -> str:
        """Keep unvalidated edits for the next turn. Returns what to pass to its `open`."""

    def set_aside(self) -> str:
        """Undo this turn's edits where that can be done. Returns the ref that keeps them, or ""."""

    def close(self) -> None:
        """End a turn in which no host ran. What its checks left behind is nobody's edit."""
