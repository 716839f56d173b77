"""No container is started. Each service's command, environment and check run as processes."""

import fnmatch
import json
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import httpx
import psutil
import pytest

from loopx.model.units import SECOND, parse_duration
from loopx.settings import Settings
from loopx.state.embedded.binary import server_binary
from tests.support.fleet import PROGRAMS, REPOSITORY, Fleet
from tests.support.programs import compose_program
from tests.support.redis_server import free_port
from tests.support.waiting import wait_for

SECRETS = {"REDIS_PASSWORD": "4f1c9e07b2d6a8", "LOOPX_API_TOKEN": "7d20b6e1c3f95a7d20b6e1c3f95a"}
DOCKERFILE = (REPOSITORY / "Dockerfile").read_text()


def compose_config(folder, **variables):
    """From a copy, so that a developer's own .env is not read."""
    shutil.copy(REPOSITORY / "compose.yaml", folder)
    return subprocess.run(
        [compose_program(), "config", "--format", "json"],
        cwd=folder,
        env={"HOME": str(folder), **variables},
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    config = compose_config(tmp_path_factory.mktemp("compose"), **SECRETS)
    assert (config.returncode, config.stderr) == (0, "")
    return json.loads(config.stdout.replace("$$", "$"))["services"]


class Native:
    """The services on this machine: only their addresses, ports and folders are changed."""

    def __init__(self, fleet, services):
        self.fleet, self.ports = fleet, {port: free_port() for port in ("6379", "5555", "8000")}
        local = {"0.0.0.0": "127.0.0.1", "@redis:": "@127.0.0.1:", **self.ports}
        local |= {path: fleet.folder / path[1:] for path in ("/data", "/var/lib/loopx")}
        local["/tmp/"] = f"{fleet.folder}/"
        image = dict(pair.split("=") for pair in re.search("\nENV (.*)", DOCKERFILE)[1].split())
        text = json.dumps([image, services])
        text = re.sub("|".join(map(re.escape, local)), lambda found: str(local[found[0]]), text)
        image, self.services = json.loads(text)
        (fleet.folder / "data").mkdir()
        path = (PROGRAMS, server_binary().parent, os.defpath)
        fleet.env = {**image, "PATH": os.pathsep.join(map(str, path)), "HOME": str(fleet.folder)}

    def start(self, name, **changes):
        service = self.services[name]
        return self.fleet.start(service["command"], **{**service["environment"], **changes})

    def is_healthy(self, name):
        service = self.services[name]
        kind, *command = service["healthcheck"]["test"]
        argv = ["sh", "-c", *command] if kind == "CMD-SHELL" else command
        return self.fleet.run(argv, **service["environment"]).returncode == 0

    def wait_until_healthy(self, name):
        wait_for(lambda: self.is_healthy(name), 120, f"{name} to be healthy")

    def url(self, port):
        return f"http://127.0.0.1:{self.ports[port]}"


@pytest.fixture
def native(services, tmp_path):
    with Fleet(tmp_path) as fleet:
        yield Native(fleet, services)


@pytest.mark.parametrize("missing", SECRETS)
def test_a_secret_has_no_default(tmp_path, missing):
    config = compose_config(tmp_path, **{**SECRETS, missing: ""})

    assert config.returncode != 0
    assert re.search(f"{missing}.*set it in .env", config.stderr)


def test_every_service_is_supervised_unprivileged_and_on_loopback(services):
    assert set(services) == {"redis", "worker", "beat", "flower", "web"}
    for service in services.values():
        assert (service["init"], service["restart"]) == (True, "unless-stopped")
        assert service.get("user") or "\nUSER loopx\n" in DOCKERFILE
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert not any(secret in str(service["command"]) for secret in SECRETS.values())
    assert "ports" not in services["redis"]


def test_workers_can_be_scaled_and_have_time_to_stop(services):
    worker = services["worker"]
    grace = parse_duration(worker["environment"]["LOOPX_SHUTDOWN_GRACE"])

    assert parse_duration(worker["stop_grace_period"]) >= grace + 10 * SECOND
    assert not {"ports", "container_name", "hostname"} & set(worker)
    assert SECRETS["LOOPX_API_TOKEN"] not in str(worker)


def test_agents_are_installed_without_root_and_only_workers_get_their_logins(tmp_path):
    config = compose_config(tmp_path, **SECRETS, AGENTS="@openai/codex")
    services = json.loads(config.stdout)["services"]
    before_the_install = DOCKERFILE.partition("npm install")[0]

    assert services["worker"]["build"]["args"] == {"AGENTS": "@openai/codex"}
    assert re.findall("^USER (.*)", before_the_install, re.MULTILINE)[-1] == "loopx"
    assert re.findall("^USER (.*)", DOCKERFILE, re.MULTILINE)[-1] == "loopx"
    homes = [
        (name, volume["type"])
        for name, service in services.items()
        for volume in service.get("volumes", ())
        if volume["target"] == "/home/loopx"
    ]
    assert homes == [("worker", "volume")]


def test_the_image_is_given_all_that_the_package_is_built_from():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {*wheel["packages"], *wheel["force-include"], *project["project"]["license-files"]}
    needed |= {project["project"]["readme"], "pyproject.toml", "constraints.txt"}

    given = re.findall("^!(.*)", (REPOSITORY / ".dockerignore").read_text(), re.MULTILINE)
    assert set(given) == needed


def test_redis_refuses_a_password_that_would_break_the_url(native):
    redis = native.start("redis", REDISCLI_AUTH="a/b c")

    assert redis.wait() == 2
    assert "REDIS_PASSWORD goes into a URL" in redis.log


def test_the_services_complete_a_goal_and_each_check_tests_its_own_service(native):
    assert not any(native.is_healthy(name) for name in native.services)
    redis = native.start("redis")
    native.wait_until_healthy("redis")
    running = {name: native.start(name) for name in ("worker", "beat", "flower", "web")}
    for name in running:
        native.wait_until_healthy(name)
    assert SECRETS["REDIS_PASSWORD"] not in " ".join(psutil.Process(redis.pid).cmdline())

    token = SECRETS["LOOPX_API_TOKEN"]
    host = {"kind": "command", "command": "echo hello > greeting"}
    goal = {"id": "greet", "objective": "Greet", "host": host, "accept": "test -s greeting"}
    with httpx.Client(trust_env=False, timeout=30) as http:
        goals, bearer = f"{native.url('8000')}/api/goals", {"Authorization": f"Bearer {token}"}
        http.post(goals, json=goal, headers=bearer).raise_for_status()
        wait_for(lambda: http.get(f"{goals}/greet", headers=bearer).json()["status"] == "complete")
        assert http.get(native.url("5555")).status_code == 401
        assert http.get(native.url("5555"), auth=("loopx", token)).status_code == 200

    running["worker"].terminate()
    assert running["worker"].wait() == 0
    for name in ("worker", "beat"):
        os.utime(Path(native.services[name]["environment"]["LOOPX_HEALTH_FILE"]), (0, 0))
    native.wait_until_healthy("beat")
    assert not native.is_healthy("worker")

    redis.kill()
    assert not native.is_healthy("web")
    native.start("redis")
    native.wait_until_healthy("web")
    show = [PROGRAMS / "loopx", "goal", "show", "greet", "--format", "json"]
    shown = native.fleet.run(show, **native.services["web"]["environment"])
    assert shown.returncode == 0, shown.stderr
    assert json.loads(shown.stdout)["status"] == "complete"


def test_the_operators_page_lists_every_setting():
    page = (REPOSITORY / "docs" / "operating.md").read_text()
    listed = []
    for cell in re.findall(r"^\| (`LOOPX_[^|]*)", page, re.MULTILINE):
        names = re.findall("`(.*?)`", cell)
        listed += [names[0] + name if name.startswith("_") else name for name in names]
    settings = [f"LOOPX_{name.upper()}" for name in Settings.__struct_fields__]
    listed = [name for pattern in listed for name in fnmatch.filter(settings, pattern) or [pattern]]

    assert sorted(listed) == sorted(settings)
