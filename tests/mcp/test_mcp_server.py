import asyncio
import json
import os
import subprocess
import sys

import mcp
import pytest
from msgspec.structs import replace

from loopx.errors import BadInput
from loopx.mcp.answers import MOST_CHARS
from loopx.mcp.server import create_server
from tests.support.agent_programs import AgentPrograms
from tests.support.inline import InlineWorker
from tests.support.model_server import Call, Say
from tests.web.goals import a_goal, gated, reporting
from tests.web.test_roles import ADDED_BY

NOT_TOOLS = {"wait", "status", "export", "import_file", "create_token"}


@pytest.fixture
def worker(settings):
    with InlineWorker(settings) as worker:
        yield worker


def talk(server, *calls):
    """The server's tools by name, and the result of each call, through the SDK's own client."""

    async def session():
        async with mcp.Client(server) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            return tools, [await client.call_tool(*call) for call in calls]

    return asyncio.run(session())


def program(settings, *flags):
    env = {
        "LOOPX_REDIS_URL": settings.redis_url,
        "LOOPX_NAMESPACE": settings.namespace,
        "LOOPX_HOME": str(settings.home),
    }
    return {"command": sys.executable, "args": ["-m", "loopx", "mcp", *flags], "env": env}


def test_each_role_is_offered_its_own_tools_and_refused_the_rest(worker):
    everything, allowed = " ".join(ADDED_BY.values()).split(), set()
    for role, added in ADDED_BY.items():
        allowed |= set(added.split()) - NOT_TOOLS
        others = [(name, {}) for name in everything if name not in allowed]
        tools, results = talk(create_server(worker.client, role), *others)
        assert tools.keys() == allowed
        for result in results:
            assert result.is_error
            assert result.content[0].text.startswith("No tool") or "role" in result.content[0].text
    reading = {name for name, tool in tools.items() if tool.annotations.read_only_hint}
    assert reading == set(ADDED_BY["viewer"].split()) - NOT_TOOLS | {"tokens"}
    with pytest.raises(BadInput, match="role: use one of"):
        create_server(worker.client, "root")


def test_the_command_serves_an_agent_that_hands_in_a_goal_and_makes_mistakes(worker, settings):
    _, results = talk(
        mcp.StdioServerParameters(**program(settings, "--role", "admin")),
        ("submit", {"goal": gated()}),
        ("set_quota", {"goal_id": "docs", "usd": 4}),
        ("pause", {"goal": "docs"}),
        ("history", {"goal_id": "docs", "latest": "all"}),
    )
    assert [result.is_error for result in results] == [False, False, True, True]
    assert 'Did you mean "goal_id"?' in results[2].content[0].text
    assert results[3].content[0].text.startswith("latest: must be a whole number")
    assert worker.client.goal("docs")["quota"]["usd"] == 4
    assert worker.client.history("docs")[-1]["by"].endswith("(MCP)")


def test_answers_about_a_huge_goal_stay_small_and_say_what_is_missing(worker):
    todos = [{"text": f"Todo {number} {'word ' * 100}"} for number in range(1000)]
    worker.client.submit(a_goal(script="seq 100000", todos=todos, quota={"turns": 1}))
    worker.drain()
    names = ("goal", "logs", "history", "should_run", "report", "prompt")
    _, results = talk(
        create_server(worker.client, "viewer"), *((name, {"goal_id": "docs"}) for name in names)
    )
    texts = {name: result.content[0].text for name, result in zip(names, results, strict=True)}
    assert not any(result.is_error for result in results)
    assert max(map(len, texts.values())) <= MOST_CHARS
    assert "more are left out" in json.loads(texts["goal"])["todos"][-1]
    assert "100000" in texts["logs"]


def test_claude_code_reads_what_ran_overnight(worker, settings, redis_server, tmp_path):
    worker.client.submit(gated(script=reporting(summary="Wrote the guide", usage={"usd": 0.75})))
    worker.drain()
    # Claude runs with no network, so the server that it starts reaches Redis by its socket.
    server = program(replace(settings, redis_url=f"unix://{redis_server.socket}"))
    config = json.dumps({"mcpServers": {"loopx": server}})
    with AgentPrograms() as agents:
        agents.model.script(Call("mcp__loopx__report_since", {"since": "12h"}), Say("One gate"))
        ran = subprocess.run(
            ["claude", "-p", "What ran?", "--mcp-config", config, "--allowedTools", "mcp__loopx"],
            env={**os.environ, **agents.env},
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        request = json.loads(agents.model.requests[-1])

    assert (ran.returncode, ran.stdout.strip()) == (0, "One gate"), ran.stderr
    told = json.dumps(request["messages"])
    assert all(fact in told for fact in ("Wrote the guide", "0.75", "loopx gate approve docs ship"))
    assert "mcp__loopx__approve" not in json.dumps(request)
