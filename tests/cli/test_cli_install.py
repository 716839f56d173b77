"""LoopX as a newcomer gets it: the demo, a wheel, and a git URL."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.cli.goals import commit_all, git, goal_file
from tests.support.fleet import REPOSITORY

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")
HOST = """
import loopx

def work(request):
    with open("ran-from", "w") as file:
        file.write(loopx.__file__)
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with the work tree as it is now, committed or not."""
    copy = tmp_path_factory.mktemp("source")
    for name in ("loopx", "workers"):
        shutil.copytree(REPOSITORY / name, copy / name)
    for name in ("pyproject.toml", "beat_schedule.py", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / name, copy)
    commit_all(copy)
    return copy


def link_declared_dependencies(packages):
    """Give an environment what pip would install for LoopX, and nothing that only tests bring."""
    declared = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    wanted, seen = [Requirement(line) for line in declared], set()
    while wanted:
        requirement = wanted.pop()
        if requirement in seen:
            continue
        seen.add(requirement)
        found = distribution(requirement.name)
        for name in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():
                (packages / name).symlink_to(found.locate_file(name))
        extras = [{"extra": extra} for extra in ("", *requirement.extras)]
        for further in map(Requirement, found.requires or []):
            if not further.marker or any(map(further.marker.evaluate, extras)):
                wanted.append(further)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_a_goal_beside_a_users_workers_py(fleet, source, tmp_path, origin):
    prefix, project = tmp_path / "venv", tmp_path / "project"
    venv.create(prefix, symlinks=True)
    python = prefix / "bin" / "python"
    # This borrows pip and the build tools, and not the editable install: .pth files do not nest.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(prefix)}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    target = f"git+{source.as_uri()}"
    if origin == "wheel":
        built = fleet.run([*PIP, "wheel", *OFFLINE, "-w", tmp_path, source])
        assert built.returncode == 0, built.stderr
        (target,) = tmp_path.glob("*.whl")
    install = [python, *PIP[1:], "install", *OFFLINE, "--ignore-installed", target]
    installed = fleet.run(install, PYTHONPATH=None)
    assert installed.returncode == 0, installed.stderr
    (packages / "borrowed.pth").unlink()
    link_declared_dependencies(packages)
    file = goal_file(project, host={"kind": "python", "callable": "workers:work"})
    (project / "workers.py").write_text(HOST)
    (project / "beat_schedule.py").write_text("raise SystemExit('the wrong schedule')")

    run = fleet.run([prefix / "bin" / "loopx", "run", file], project, PYTHONPATH=None)

    assert run.returncode == 0, run.stdout + run.stderr
    assert "died" not in run.stdout
    assert Path((project / "ran-from").read_text()).is_relative_to(prefix)


def test_make_demo_installs_the_tool_that_is_its_host():
    plan = subprocess.check_output(["make", "-Bn", "demo"], cwd=REPOSITORY, text=True)
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]

    (extra,) = re.findall(r'--editable "\.\[(\w+)\]"', plan)
    assert "ruff" in project["optional-dependencies"][extra]


def test_the_demo_ends_with_the_work_landed_on_a_base_that_moved(fleet, tmp_path):
    demo = fleet.run([sys.executable, REPOSITORY / "examples" / "demo.py", tmp_path / "demo"])

    project = tmp_path / "demo" / "project"
    assert demo.returncode == 0, demo.stdout + demo.stderr
    for said in (
        "a tool, not a model",
        "modernise is complete",
        "polls and 0 turns",
        "landed on main",
    ):
        assert said in demo.stdout
    assert git(project, "rev-list", "--count", "HEAD") == "6\n"
    assert 'f"' in (project / "wsgiref" / "handlers.py").read_text()
