import pytest

from loopx.errors import ContractError
from loopx.inputs.host_result import parse_host_result, parse_usage
from loopx.model import limits
from loopx.model.budget import Usage
from loopx.model.host import HostResult, HostStatus, ProposedTodo


@pytest.mark.parametrize("data", [None, {}, {"status": None, "usage": {"usd": None}}])
def test_saying_nothing_claims_done(data):
    assert parse_host_result(data) == HostResult(HostStatus.DONE)


def test_a_full_result_is_read():
    todos = ["a", {"id": 1, "text": "b", "priority": "p0"}]
    usage = {"tokens": 12, "usd": 0.02}
    result = parse_host_result({"status": "WAIT", "usage": usage, "todos": todos, "retry_after": 2})
    proposed = (ProposedTodo("a"), ProposedTodo("b", 0, id="1"))
    assert result == HostResult(HostStatus.WAIT, "", Usage(12, 20_000), proposed, "", 2000)


@pytest.mark.parametrize(
    ("after", "read"), [(None, None), ([], ()), ("a", ("a",)), ([1, "b", "b"], ("1", "b"))]
)
def test_a_proposed_todo_can_say_what_it_follows(after, read):
    assert parse_host_result({"todos": [{"text": "x", "after": after}]}).todos[0].after == read


@pytest.mark.parametrize("summary", ["", "Planned", "long " * 1000])
def test_a_proposed_command_is_dropped_with_a_note_and_the_plan_is_kept(summary):
    todos = [{"text": "x", "Validate": "true"}, {"text": "y", "command": ["ls"], "setup": None}]
    result = parse_host_result({"summary": summary, "todos": todos})

    assert result.todos == (ProposedTodo("x"), ProposedTodo("y"))
    assert result.summary.startswith(summary[:100])
    assert "Dropped from the proposed todos: validate, command." in result.summary
    assert len(result.summary) <= limits.SUMMARY_CHARS


@pytest.mark.parametrize(("given", "read"), [("Approve", "approve"), ("reject",) * 2, (None,) * 2])
def test_a_verdict_is_read_and_never_assumed(given, read):
    assert parse_host_result({"verdict": given}).verdict == read


def test_a_summary_is_cut_made_encodable_and_stands_in_for_the_question():
    result = parse_host_result({"status": "ask", "summary": "a\0\ud800" * 5000})
    assert result.question == result.summary
    assert result.summary.startswith("a\ufffda")
    assert len(result.summary) == limits.SUMMARY_CHARS


@pytest.mark.parametrize(
    ("data", "field"),
    [
        ({"status": "finished"}, "status"),
        ({"quota": {}}, "quota"),
        ({"summary": 3}, "summary"),
        ({"verdict": "lgtm"}, "verdict"),
        ({"todos": [{"text": "x", "after": [{}]}]}, "todos[0].after"),
        ({"todos": ["x"] * (limits.PROPOSED_TODOS + 1)}, "todos"),
        ({"todos": ["x" * (limits.TEXT_BYTES + 1)]}, "todos[0].text"),
        ({"todos": ["x" * limits.TEXT_BYTES] * 17}, "todos"),
    ],
)
def test_a_refusal_names_the_field(data, field):
    with pytest.raises(ContractError) as refusal:
        parse_host_result(data)
    assert [mistake.field for mistake in refusal.value.mistakes] == [field]


@pytest.mark.parametrize("field", ["tokens", "usd"])
@pytest.mark.parametrize("value", [-1, float("nan"), float("inf"), True, "5", 10**400])
def test_usage_that_cannot_be_charged_is_refused(field, value):
    with pytest.raises(ContractError, match=f"usage.{field}"):
        parse_usage({field: value})
