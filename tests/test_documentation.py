"""The examples of the README and the docs, run as they are printed, on a real fleet."""

import inspect
import re
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from loopx import Client
from loopx.inputs.goal import parse_goal
from tests.support.fleet import REPOSITORY, Fleet
from tests.support.programs import program
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for
from tests.web.programs import start_web

PAGES = [
    REPOSITORY / "README.md",
    REPOSITORY / "CONTRIBUTING.md",
    *sorted((REPOSITORY / "docs").glob("*.md")),
]

# Blocks that start so install, serve for ever or need a model, and have tests of their own.
RUN_ELSEWHERE = {
    "make demo": "tests/cli/test_cli_install.py",
    "pipx install": "tests/cli/test_cli_install.py",
    "loopx up": "tests/web/test_service_end_to_end.py",
    "printf 'REDIS_PASSWORD": "tests/system/deploy/test_compose.py",
    "export LOOPX_FORGE_TOKEN": "tests/service/forge/test_whole_way.py",
    "make chaos": "tests/system/chaos/test_chaos_runs.py",
    "make bench": ".ci/run",
}
AT_THE_END_OF_THE_WALK = """
test "$(git show main:greetings.txt)" = "hello
hello"
test -z "$(git status --porcelain -- greetings.txt)"
"""
AUTHOR = {
    f"GIT_{who}_{field}": value
    for who in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Reader"), ("EMAIL", "reader@example.com"))
}
BASE = {"objective": "Stand in for the reader's goal", "host": {"command": "true"}}
GOALS_NAMED = {
    "GOAL": {},
    "docs": {},
    "my-goal": {},
    "upgrade-parser": {"gates": [{"id": "ship", "text": "Release it?"}]},
    "release": {"monitors": [{"id": "ci", "on_change": "Look at CI"}]},
    "nightly": {"quota": {"turns": 1}, "todos": [{"text": "One"}, {"text": "Two"}]},
}


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)
    return [(language, code) for language, code in found if language in languages]


def pages_with(*languages):
    having = [page for page in PAGES if blocks(page, *languages)]
    return pytest.mark.parametrize("page", having, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A fleet in the default namespace, with the goals that the examples speak of."""
    folder = tmp_path_factory.mktemp("site")
    with RedisServer() as server, Fleet(folder, server, LOOPX_NAMESPACE=None) as fleet:
        fleet.start_worker()
        _, fleet.address = start_web(fleet, "serve")
        for goal_id, fields in GOALS_NAMED.items():
            fleet.client.submit({**BASE, "id": goal_id, **fields})
        wait_for(lambda: fleet.client.overview()["totals"]["turns"] == {"validated_completion": 4})
        yield fleet


@pages_with("sh", "console", "python")
def test_the_commands_and_programs_of_a_page_run(site, page, tmp_path):
    examples = blocks(page, "sh", "console", "python")
    if page.name == "start.md":  # One walk, in one shell.
        examples = [("sh", "".join(code for _, code in examples) + AT_THE_END_OF_THE_WALK)]
    for language, code in examples:
        if language == "console":
            code = re.sub(r"^\$ ", "", code, flags=re.M)
        if elsewhere := [test for start, test in RUN_ELSEWHERE.items() if code.startswith(start)]:
            assert (REPOSITORY / elsewhere[0]).exists()
            continue
        code = code.replace("http://127.0.0.1:8000", site.address)
        code = re.sub("^curl ", lambda _: f"{program('curl')} --fail ", code, flags=re.M)
        runner = [sys.executable, "-c"] if language == "python" else ["sh", "-ec"]
        ran = site.run([*runner, code], cwd=tmp_path, **AUTHOR)
        assert ran.returncode == 0, f"{code}\n{ran.stdout}\n{ran.stderr}"


def test_the_example_host_and_provider_work_in_a_goal(site):
    for page, module in (("hosts.md", "example_host"), ("budgets.md", "example_provider")):
        ((_, code),) = blocks(REPOSITORY / "docs" / page, "python")
        (site.folder / f"{module}.py").write_text(code)
    goal = {
        **BASE,
        "host": {"callable": "example_host:work"},
        "quota": {"provider": "example_provider:check"},
        "accept": "test -f step-3.txt",
    }
    for goal_id in ("paid-one", "trial-one"):
        site.client.submit({**goal, "id": goal_id})

    assert site.client.wait("paid-one", 60)["spent"]["tokens"] == 300
    wait_for(lambda: site.client.should_run("trial-one")["effective_action"] == "card_declined")


@pages_with("toml", "yaml")
def test_the_goal_files_of_a_page_are_accepted(page):
    for language, code in blocks(page, "toml", "yaml"):
        fields = tomllib.loads(code) if language == "toml" else yaml.safe_load(code)
        if not fields.keys() & {"project", "services"}:  # A package's file, and compose's.
            assert parse_goal({**BASE, "id": "example", **fields}, folder=Path.cwd()).id


def test_the_readme_shows_what_why_really_prints(site):
    (why,) = [code for _, code in blocks(PAGES[0], "text") if code.startswith("$ loopx why")]
    assert why == "$ loopx why nightly\n" + site.loopx("why", "nightly").stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall("^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_reference_names_every_method_of_the_client_and_every_task(site):
    reference = (REPOSITORY / "docs/python.md").read_text("utf-8")
    listing = "from loopx.workers.commands import COMMANDS; print(*COMMANDS)"
    tasks = site.run([sys.executable, "-c", listing]).stdout.split()
    methods = [name for name, _ in inspect.getmembers(Client, inspect.isfunction) if name[0] != "_"]
    assert tasks
    assert [name for name in (*tasks, *methods) if f"`{name}" not in reference] == []
