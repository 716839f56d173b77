import pytest

from tests.support.model_server import ModelServer

KEY = "the-workers-real-key"


@pytest.fixture
def model(monkeypatch):
    """The scripted model, as the worker's service for both makers."""
    with ModelServer() as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
            monkeypatch.setenv(name, KEY)
        for name in ("ANTHROPIC_AUTH_TOKEN", "CODEX_API_KEY"):
            monkeypatch.delenv(name, raising=False)
        yield server
