import socket
import threading
from contextlib import contextmanager

import httpx
import pytest
import uvicorn

from loopx.web.app import create_app
from loopx.web.token import api_token
from tests.support.inline import InlineWorker
from tests.support.waiting import wait_for
from tests.web.browser import chromium


@pytest.fixture
def worker(settings):
    with InlineWorker(settings) as worker:
        yield worker


@pytest.fixture
def client(worker):
    return worker.client


@pytest.fixture
def token(settings):
    return api_token(settings)


@pytest.fixture
def site(client):
    with serving(client) as address:
        yield address


@contextmanager
def serving(client):
    """The address of a real server, in a thread."""
    server = uvicorn.Server(uvicorn.Config(create_app(client), log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_for(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def stranger(site):
    with httpx.Client(base_url=site, timeout=60, trust_env=False) as http:
        yield http


@pytest.fixture
def api(site, token):
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=site, headers=headers, timeout=60, trust_env=False) as http:
        yield http


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: Playwright keeps an event loop running in this thread."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails the test on a script error, or on anything that the security policy had to block."""
    complaints = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", complaints.append)
        page.on("console", lambda said: "Policy" in said.text and complaints.append(said.text))
        yield page
    assert not complaints
