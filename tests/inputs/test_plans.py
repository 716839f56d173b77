import pytest

from loopx.errors import BadInput
from loopx.inputs.goal import parse_goal
from loopx.model import limits
from loopx.model.text import id_for_text

SECTIONS = """\
# Signing

Keep the wire format.

## Task 1

Files: signer.py

- [ ] Write the test

Cover an empty key:

```python
assert sign(b"")
```

- [ ] Make it pass

## Task 2

Files: timed.py

- [ ] Add types to:
  - [ ] timed.py

## Notes

Run the linter last.
"""


@pytest.fixture
def notices():
    return []


@pytest.fixture
def plan(tmp_path, notices):
    def read(markdown, **fields):
        (tmp_path / "PLAN.md").write_text(markdown)
        goal = {"id": "g", "objective": "Go", "host": "claude", "workspace": str(tmp_path)}
        return parse_goal(goal | {"todos_from": "PLAN.md"} | fields, notice=notices.append).todos

    return read


def order(todos):
    texts = {todo.id: todo.text.removesuffix(" [P]") for todo in todos}
    return {texts[todo.id]: "".join(sorted(texts[each] for each in todo.after)) for todo in todos}


def test_a_checklist_is_read_as_people_write_it(plan):
    todos = plan(
        "# Plan\n- [ ] One\n  goes on\n * [X] Inner\n-[] Two <!-- aside -->\n\nProse\n"
        "```\n- [ ] code\n```\n<!--\n- [ ] hidden\n-->\n- [x](link)\n1. [ ] Three\n"
        "        [ ] Deep\n> • [ ] Quoted `<!--`\n"
    )
    texts = ["One goes on", "Inner", "Two", "Three", "Deep", "Quoted `<!--`"]
    assert [(todo.id, todo.text) for todo in todos] == [(id_for_text(t), t) for t in texts]
    assert [todo.text for todo in todos if todo.done] == ["Inner"]
    assert (todos[0].after, todos[3].after) == ((todos[1].id,), (todos[4].id,))


def test_an_item_comes_with_its_section_and_the_shared_prose_but_no_other_section(plan):
    first, _, _, child = plan(SECTIONS)

    assert first.text == "Write the test"
    assert first.context.startswith("From PLAN.md, line 9.")
    for part in ("Keep the wire format", "signer.py", 'assert sign(b"")', "Run the linter last"):
        assert part in first.context
    assert "timed.py" not in first.context
    assert "- [ ] Add types to:\n  - [ ] timed.py" in child.context
    assert "signer.py" not in child.context


def test_every_line_of_a_plan_reaches_some_todo(plan):
    told = {line for todo in plan(SECTIONS) for line in todo.context.splitlines()}
    assert set(SECTIONS.splitlines()) <= told


@pytest.mark.parametrize("indent", ["  ", ""])
def test_code_inside_an_item_is_its_text_and_does_not_change_its_id(plan, indent):
    run, other = plan(f"- [ ] Run\n  ```sh\n{indent}make all\n  ```\n- [ ] Other")
    assert (run.id, run.text) == (id_for_text("Run"), f"Run\n  ```sh\n{indent}make all\n  ```")
    assert other.text == "Other"


@pytest.mark.parametrize("opening", ["- ", "For example\n      "])
def test_code_hides_its_boxes_however_it_opens(plan, opening):
    assert [t.text for t in plan(f"{opening}```\n  - [ ] Example\n  ```\n- [ ] Real")] == ["Real"]


def test_an_optional_item_is_skipped_and_said_to_be(plan, notices):
    todos = plan("- [ ] 1. Build it\n  - [ ]* 1.1 Test it\n    - [ ] Deep\n- [ ]*Stress* it")

    assert order(todos) == {"1. Build it": "", "*Stress* it": ""}
    assert [line.partition("PLAN.md: ")[2] for line in notices] == [
        "line 2: skipped, as optional: 1.1 Test it",
        "line 3: skipped, as optional: Deep",
    ]


def test_a_box_in_a_heading_or_in_bold_is_a_todo(plan):
    todos = plan("- [x] a\n### [ ] b\nHow\n- [ ] c\n### Other\n- **[ ] d**\n\na) [ ] e")
    assert order(todos) == {"a": "", "b": "c", "c": "", "**d**": "", "e": ""}
    assert "How" in todos[1].context


def test_equal_items_are_told_apart(plan):
    todos = plan("# A\n- [ ] Test\n# B\n- [ ] Test\n# B\n- [ ] Test")
    assert [todo.text for todo in todos] == ["A: Test", "B: Test", "B: Test (2)"]


@pytest.mark.parametrize(
    ("markdown", "cause"),
    [
        ("- a", "no checklist"),
        ("- [~] a", "line 1"),
        ("- [ ] a\n```\n- [ ] b", "line 2.*fence"),
        ("- [ ] a\n<!--\n- [ ] b", "line 2.*comment"),
        ("- [x] a\n\n| [ ] | b |", "line 3.*starts no item"),
        ("- [x] a\n\n## Task b [ ]", "line 3.*starts no item"),
        ("- [x] a\n\n☐ b", "line 3.*starts no item"),
    ],
)
def test_a_plan_that_cannot_be_trusted_is_refused(plan, markdown, cause):
    with pytest.raises(BadInput, match=f"todos_from.*{cause}"):
        plan(markdown)


def test_in_parallel_a_plan_keeps_its_order_except_among_marked_neighbours(plan):
    markdown = "- [ ] a\n- [ ] b [P]\n- [ ] c [P]\n- [ ] d\n  - [ ] e\n  - [ ] f\n"
    markdown += "# Next\n- [ ] g [P]\n# Last\n- [ ] h [P]"
    nested_only = dict.fromkeys("abcdefgh", "") | {"d": "ef"}
    kept = {"b": "a", "c": "a", "d": "bcef", "e": "bc", "f": "e", "g": "d", "h": "g"}

    assert order(plan(markdown, parallel=4)) == nested_only | kept
    assert order(plan(markdown, parallel=4, independent=True)) == nested_only
    assert order(plan(markdown)) == nested_only


def test_a_long_plans_contexts_stay_small_together(plan):
    todos = plan("Prose. " * 20_000 + "".join(f"\n- [ ] Item {n}" for n in range(500)))
    assert sum(len(todo.context) for todo in todos) < 1.1 * limits.GOAL_BYTES
    assert all(f"- [ ] {todo.text}" in todo.context for todo in todos)
