import os

import pytest

from tests.hosts.agents.turns import Turns
from tests.support.agent_programs import AgentPrograms


@pytest.fixture
def agents(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "CLAUDE_", "OPENAI_", "CODEX_", "AWS_")):
            monkeypatch.delenv(name)
    with AgentPrograms() as agents:
        for name, value in agents.env.items():
            monkeypatch.setenv(name, value)
        yield agents


@pytest.fixture
def claude(agents, tmp_path):
    return Turns("claude", agents, tmp_path)


@pytest.fixture
def codex(agents, tmp_path):
    return Turns("codex", agents, tmp_path)


@pytest.fixture(params=["claude", "codex"])
def agent(request, agents, tmp_path):
    return Turns(request.param, agents, tmp_path)


@pytest.fixture(params=["command", "python", "claude", "codex", "acp"])
def host(request, agents, tmp_path):
    return Turns(request.param, agents, tmp_path)
