import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

from loopx.errors import BadInput
from loopx.inputs.goal import goal_json_schema, parse_goal
from loopx.inputs.goal_file import load_goal_file
from loopx.model import limits

ROOT = Path(__file__).parents[2]
GOAL = {"id": "g", "objective": "Café", "host": "claude"}
CLEAN = {
    "toml": 'id = "g"\nobjective = "Café"\nhost = "claude"\n',
    "yaml": "id: g\nobjective: Café\nhost: claude\n",
    "json": json.dumps(GOAL, indent=1, ensure_ascii=False),
}
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
)


@pytest.fixture
def load(tmp_path):
    def save_and_load(suffix, text, encoding="utf-8"):
        path = tmp_path / f"goal.{suffix}"
        path.write_bytes(text.encode(encoding))
        return load_goal_file(path)

    return save_and_load


@pytest.mark.parametrize("suffix", CLEAN)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(load, suffix, encoding):
    assert load(suffix, CLEAN[suffix].replace("\n", "\r\n"), encoding) == parse_goal(GOAL)


@pytest.mark.parametrize(
    ("objective", "encoding", "notices"),
    [
        ("Café", "cp1252", 1),
        ("ÀÉÎÕÜ ²³±§", "cp1252", 1),
        ("Plain", "cp1252", 0),
        ("ÀÉÎÕÜ ÀÉÎ", "utf-8", 0),
        ("coding: cp1252 é", "utf-8", 0),
        ("✅🚀 修复登录页面", "utf-16-le", 0),
        ("✅🚀 修复登录页面", "utf-16-be", 0),
        ("Привет", "utf-32", 0),
    ],
)
def test_only_a_file_read_as_windows_1252_gets_a_notice(tmp_path, objective, encoding, notices):
    path, said = tmp_path / "goal.toml", []
    path.write_bytes(CLEAN["toml"].replace("Café", objective).encode(encoding))

    assert load_goal_file(path, said.append).spec.objective == objective
    assert [f"{path} is not UTF-8" in line for line in said] == [True] * notices


def test_yaml_does_not_guess_at_bare_values(load):
    goal = load("yaml", "id: 1.10\nobjective: no\nhost: claude\nquota: {turns: 010, compute: 1e+0}")
    assert (goal.id, goal.spec.objective, goal.spec.quota.turns) == ("1.10", "no", 10)
    assert type(goal.id) is str


def test_yaml_anchors_and_merges_work(load):
    todos = "todos:\n- &a {text: 2030-01-01, priority: P0}\n- {<<: *a, text: 1:30}"
    found = load("yaml", CLEAN["yaml"] + todos).todos
    assert [(todo.text, todo.priority) for todo in found] == [("2030-01-01", 0), ("1:30", 0)]


def test_a_relative_workspace_starts_at_the_file(load, tmp_path):
    assert load("yaml", CLEAN["yaml"] + "workspace: a").spec.workspace == str(tmp_path / "a")


REFUSALS = [
    ("toml", "id = \u201cg\u201d", "line 1, column 6.*curly"),
    ("toml", "id = 1\nid = 2\n", "line 2.*twice"),
    ("toml", "a = " + "[" * 100_000, "nested"),
    ("toml", "a" + ".a" * 100_000 + " = 1", "nested"),
    ("json", '{"id": }', "line 1, column 8"),
    ("json", '{"id": 1, "id": 2}', '"id" is given twice'),
    ("json", "[" * 100_000, "nested"),
    ("json", "9" * 5000, "too long"),
    ("json", " " * (limits.GOAL_BYTES + 1), "larger than 8 MB"),
    ("json", "```json\n{}\n```", "code fence"),
    ("yaml", "id: a\nid: b", "line 2, column 1.*twice"),
    ("yaml", "a:\n\tb: c", "line 2.*tabs"),
    ("yaml", "[" * 100_000, "nested"),
    ("yaml", ALIAS_BOMB, "aliases"),
    ("yaml", "accept: ! grep TODO", "as a tag"),
    ("yaml", "objective: Café bug #12", "as a comment"),
    ("yaml", CLEAN["yaml"] + "check_timeout: 1:30", "not a duration"),
    ("yaml", CLEAN["yaml"] + "accept: no", "run as a command"),
    ("yaml", "", "is empty"),
    ("txt", "x", "must end"),
]


@pytest.mark.parametrize(("suffix", "text", "cause"), REFUSALS, ids=range(len(REFUSALS)))
def test_a_refused_file_is_named_with_the_cause(load, suffix, text, cause):
    with pytest.raises(BadInput, match=rf"goal\.{suffix}: .*{cause}"):
        load(suffix, text)


def test_the_published_schema_is_fresh():
    assert json.loads((ROOT / "docs/goal.schema.json").read_text()) == goal_json_schema()


def test_the_reference_and_the_schema_cover_every_field():
    schema, names = goal_json_schema(), ("goal-files", "merging")
    page = "".join((ROOT / f"docs/{name}.md").read_text() for name in names)
    for table in (schema, *schema["$defs"].values()):
        for name, field in table["properties"].items():
            assert field["description"]
            assert f"`{name}`" in page


def test_examples_fit_the_schema_and_a_misspelling_does_not():
    validator = jsonschema.Draft202012Validator(goal_json_schema())
    (example,) = re.findall("```toml\n(.*?)```", (ROOT / "docs/goal-files.md").read_text(), re.S)
    assert parse_goal(tomllib.loads(example), folder=ROOT).todos
    files = [path for path in ROOT.glob("examples/**/*.toml") if "objective" in path.read_text()]
    for text in (example, *(path.read_text() for path in files)):
        validator.validate(tomllib.loads(text))
    assert not validator.is_valid(GOAL | {"acept": "true"})
