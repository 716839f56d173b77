"""The repository that a workspace's `.git` names, in which a host may do anything.

It borrows the user's objects, so making it copies no history. LoopX writes it and reads it as plain
files, follows no link in it, and never runs git there.
"""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from loopx.workspaces import files
from loopx.workspaces.git.command import Config, without_credentials
from loopx.workspaces.git.repository import Repository

_LASTING = ("objects", "modules", "lfs", "hooks")
"""What is kept from turn to turn."""
_FOLDERS = ("info", "refs", "refs/heads", "refs/tags")
_SHARED_FILES = ("shallow", "info/exclude", "info/attributes", "git-crypt/keys/*")
_SHARED_SETTING = re.compile(
    r"user\.(name|email)|core\.(autocrlf|eol|filemode|symlinks|ignorecase|precomposeunicode)"
    r"|filter\..+|diff\..+\.textconv|merge\..+\.driver|lfs\.url|submodule\..+\.url"
    r"|remote\..+\.(url|fetch|promisor|partialclonefilter)"
)
_NO_PUSH = "/dev/null/LoopX publishes validated work, so there is no need to push"
_MERGE_TRACES = ("MERGE_HEAD", "MERGE_MSG", "AUTO_MERGE", "ORIG_HEAD", "REBASE_HEAD", "SQUASH_MSG")
_ID = r"(?:[0-9a-f]{64}|[0-9a-f]{40})\b"


class PrivateRepository:
    def __init__(self, git_dir: Path, top: Path) -> None:
        self.git_dir, self.top = git_dir, top

    def is_intact(self) -> bool:
        return files.is_folder(self.git_dir / "objects") and bool(self.read("loopx"))

    def read(self, name: str) -> str:
        return os.fsdecode(files.read(self.git_dir.parent, f"{self.git_dir.name}/{name}"))

    def head(self) -> str:
        text = self.read("HEAD").strip()
        if text.startswith("ref: "):
            return self.refs().get(text.removeprefix("ref: "), "")
        return text if re.fullmatch(_ID, text) else ""

    def merge_heads(self) -> list[str]:
        return re.findall(f"^{_ID}", self.read("MERGE_HEAD"), re.MULTILINE)

    def has_merged(self) -> bool:
        """Whether git has done something here that can leave conflict markers."""
        return any(os.path.lexists(self.git_dir / name) for name in _MERGE_TRACES)

    def has_own_index(self, given: Path) -> bool:
        """Whether git has written the index here since it was copied from `given`."""
        with suppress(OSError):
            ours, theirs = given.stat(), (self.git_dir / "index").lstat()
            return files.is_folder(self.git_dir) and ours.st_mtime_ns != theirs.st_mtime_ns
        return False

    def refs(self) -> dict[str, str]:
        packed = re.findall(rf"^({_ID}) (refs/\S+)$", self.read("packed-refs"), re.MULTILINE)
        refs = {ref: name for name, ref in packed}
        if files.is_folder(self.git_dir) and files.is_folder(self.git_dir / "refs"):
            for ref, _ in files.walk(self.git_dir / "refs", lambda _: True):
                if match := re.match(_ID, self.read(f"refs/{ref}")):
                    refs[f"refs/{ref}"] = match[0]
        return refs

    def stashes(self) -> list[str]:
        return re.findall(rf"^{_ID} ({_ID})", self.read("logs/refs/stash"), re.MULTILINE)

    def borrow_objects(self, source: Repository) -> Path:
        """Point this repository at the user's objects, and at no others. Returns its own."""
        self.write("objects/info/alternates", f"{source.git_dir / 'objects'}\n")
        return self.git_dir / "objects"

    def rebuild(
        self, source: Repository, head: str, refs: Mapping[str, str], extra: Config, index: Path
    ) -> None:
        """Leave a healthy repository: a detached HEAD, the given refs, and nothing half done."""
        source.runner.ensure_leased()
        self.borrow_objects(source)
        files.make_folders(self.git_dir, "hooks")
        wanted = {
            "HEAD": f"{head}\n",
            "config": _config_text([*shared_config(source, head), *extra]),
            "packed-refs": "".join(f"{name} {ref}\n" for ref, name in refs.items()),
            "loopx": "LoopX resets this repository for each turn.\n",
        }
        for file in (file for pattern in _SHARED_FILES for file in source.git_dir.glob(pattern)):
            wanted[str(file.relative_to(source.git_dir))] = os.fsdecode(file.read_bytes())
        for folder in _FOLDERS:
            files.make_folders(self.git_dir, folder)
        kept = {*wanted, *_FOLDERS, *_LASTING}
        for folder in ("", *_FOLDERS):
            for entry in os.listdir(self.git_dir / folder):
                if (name := os.path.join(folder, entry)) not in kept:
                    files.remove(self.git_dir / name)
        for name, text in wanted.items():
            self.write(name, text)
        shutil.copy2(index, self.git_dir / "index")  # Git compares its time with the files'.
        files.write(self.top, ".git", b"gitdir: %s\n" % bytes(self.git_dir))

    def write(self, name: str, text: str) -> None:
        files.write(self.git_dir.parent, f"{self.git_dir.name}/{name}", os.fsencode(text))


def shared_config(source: Repository, head: str) -> Config:
    """Choose the settings that make git see the files as the user's does. None is a secret."""
    location = source.location
    config = [("core.repositoryformatversion", "0")]
    if len(head) == 64:
        config = [("core.repositoryformatversion", "1"), ("extensions.objectformat", "sha256")]
    config += [("core.bare", "false"), ("core.fsmonitor", "false"), ("gc.auto", "0")]
    config += [("commit.gpgsign", "false"), ("tag.gpgsign", "false")]
    config += [("user.name", "LoopX"), ("user.email", "loopx@localhost")]
    shared = [(key, value) for key, value in source.config if _SHARED_SETTING.fullmatch(key)]
    if "remote.origin.url" not in dict(shared):  # As in a clone. Submodules' URLs start from it.
        shared.append(("remote.origin.url", location.checkout))
    for key, value in shared:
        if re.fullmatch(r"remote\..+\.url", key):
            config.append((f"{key.removesuffix('url')}pushurl", _NO_PUSH))
            if value.startswith("."):
                value = os.path.normpath(os.path.join(location.checkout, value))
        config.append((key, without_credentials(value)))
    return config


def borrowed_folders(objects: Path) -> list[Path]:
    """List a folder of objects, and those that it borrows from in turn."""
    folders = [objects]
    for folder in folders:
        for line in os.fsdecode(files.read(folder, "info/alternates")).splitlines():
            if line and not line.startswith("#") and (folder / line).resolve() not in folders:
                folders.append((folder / line).resolve())
    return folders


def _config_text(config: Config) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n") + '"'

    lines, last = [], ""
    for key, value in config:
        section, _, name = key.rpartition(".")
        kind, dot, part = section.partition(".")
        if section != last:
            lines.append(f"[{kind} {quoted(part)}]\n" if dot else f"[{kind}]\n")
        lines.append(f"\t{name} = {quoted(value)}\n")
        last = section
    return "".join(lines)
