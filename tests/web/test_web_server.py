import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from msgspec.structs import replace

from loopx.errors import LoopXError
from loopx.model.limits import MB
from loopx.web.server import serve
from loopx.web.token import api_token
from tests.support.fleet import Fleet
from tests.web.programs import start_web


def test_racing_callers_agree_on_one_private_token(settings):
    with ThreadPoolExecutor(8) as threads:
        [token] = set(threads.map(api_token, [settings] * 8))
    [file] = settings.home.iterdir()
    assert (file.read_text().strip(), file.stat().st_mode & 0o777) == (token, 0o600)
    assert api_token(replace(settings, api_token="given")) == "given"


def test_an_emptied_token_file_opens_nothing(settings):
    api_token(settings)
    (settings.home / "api-token").write_text("\n")
    with pytest.raises(LoopXError, match="is empty"):
        api_token(settings)


def test_a_busy_port_is_named(client):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(LoopXError, match=f"Port {port} .* is in use"):
            serve(client, "127.0.0.1", port)


def test_a_server_logs_no_token_limits_lark_reports_an_outage_and_stops(own_redis, tmp_path):
    secrets = {"LOOPX_LARK_ENCRYPT_KEY": "key", "LOOPX_LARK_VERIFICATION_TOKEN": "verify"}
    with Fleet(tmp_path, own_redis, LOOPX_LOG_LEVEL="debug", **secrets) as fleet:
        server, site = start_web(fleet, "serve")
        token = api_token(fleet.settings)
        with httpx.Client(base_url=site, timeout=60, trust_env=False) as http:
            assert http.get(f"/?token={token}").status_code == 401
            assert http.post("/lark/events", content=iter([b" " * 2 * MB])).status_code == 413
            http.headers["Authorization"] = f"Bearer {token}"
            own_redis.kill()
            with ThreadPoolExecutor() as threads:
                answers = list(
                    threads.map(http.get, ["/healthz", "/api/goals", "/api/export", "/"])
                )
        assert [answer.status_code for answer in answers] == [503] * 4
        server.interrupt()
        assert server.wait() == 0
        assert token not in server.log
        assert "Traceback" not in server.log
