"""`loopx run`, as a process, with its own worker and beat."""

import contextlib
import json
import os
import pty
import re
import subprocess

import psutil

from tests.cli.goals import commit_all, git, goal, goal_file
from tests.support.fleet import PROGRAMS, Fleet
from tests.support.waiting import wait_for

LOOPX = PROGRAMS / "loopx"


def hangs_once(mark):
    return f"test -f {mark} || {{ echo $$ > {mark}.new; mv {mark}.new {mark}; exec sleep 600; }}"


def waits_for(path):
    return f"until test -f {path}; do sleep 0.1; done"


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_with_no_file_it_commits_to_a_branch_and_then_stops_its_server(tmp_path):
    (project := tmp_path / "project").mkdir()
    commit_all(project)
    (project / "draft.txt").touch()
    words = ["run", "--objective", "Make a file", "--accept", "test -f made", "--host", "command"]
    words += ["--command", "command -v celery > made"]
    with Fleet(tmp_path, PATH="/usr/bin:/bin") as embedded:
        first = embedded.loopx(*words, cwd=project)
        again = embedded.loopx(*words, "--format", "json", cwd=project)
        socket = embedded.settings.home / "redis" / "redis.sock"
        wait_for(lambda: not socket.exists(), what="the embedded server to stop")

    (same,) = json.loads(again.stdout)["goals"]
    assert (first.returncode, again.returncode, same["spent"]["turns"]) == (0, 0, 1)
    assert "draft.txt" in first.stderr
    assert "\x1b" not in first.stdout
    assert first.stdout.endswith(f"Land it: loopx land {same['id']}\n")
    assert git(project, "show", f"loopx/{same['id']}:made").endswith("/celery\n")


def test_a_terminal_gets_live_progress_and_the_cause_of_a_failure_as_plain_text(fleet, tmp_path):
    host = "test -f tried || { touch tried; printf '[/bold] \\033]0;x\\007no disk'; exit 1; }"
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [LOOPX, "run", goal_file(tmp_path, command=host)],
        env={**fleet.env, "TERM": "xterm", "LANG": "C.UTF-8", "COLUMNS": "120"},
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
    ) as run:
        os.close(theirs)
        screen = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(65536):
                screen += chunk

    assert run.returncode == 0
    assert b"0/1" in screen
    assert b"[/bold] no disk" in screen
    assert b"\x1b]0;" not in screen
    assert screen.rindex(b"\x1b[?25h") > screen.rindex(b"\x1b[?25l"), "the cursor is back"


def test_ctrl_c_and_kill_9_leave_no_process_and_the_next_run_carries_on(fleet, tmp_path):
    todos = [{"id": name, "text": name} for name in ("interrupt", "kill")]
    file = goal_file(tmp_path, command=hangs_once(f"{tmp_path}/$LOOPX_TODO_ID"), todos=todos)
    for how, status in (("interrupt", 130), ("kill", -9)):
        run = fleet.start([LOOPX, "run", file])
        wait_for((tmp_path / how).exists, 60)
        started = psutil.Process(run.pid).children(recursive=True)
        started.append(psutil.Process(int((tmp_path / how).read_text())))
        getattr(run, how)()
        assert run.wait() == status
        wait_for(lambda started=started: all(map(is_gone, started)))
        assert "Traceback" not in run.log
        assert fleet.client.goal("docs")["running"] is None

    assert fleet.loopx("run", file).returncode == 0


def test_a_second_ctrl_c_does_not_wait_out_the_grace(fleet, tmp_path):
    file = goal_file(tmp_path, command=hangs_once(tmp_path / "pid"))
    run = fleet.start([LOOPX, "run", file], LOOPX_SHUTDOWN_GRACE="1h")
    wait_for((tmp_path / "pid").exists, 60)
    host = psutil.Process(int((tmp_path / "pid").read_text()))
    run.interrupt()
    run.wait_for_log("Ctrl-C again").interrupt()

    assert run.wait() == 130
    wait_for(lambda: is_gone(host))


def test_it_exits_3_with_a_why_for_each_and_retries_an_unhealthy_goal(fleet, tmp_path):
    files = [
        goal_file(tmp_path, "gated", accept="human"),
        goal_file(tmp_path, "follower", after=["gated"]),
        goal_file(tmp_path, "broken", "late-agent"),
        goal_file(tmp_path, "gpu", todos=[{"text": "Train", "needs": ["gpu"]}]),
    ]
    env = {"LOOPX_CAPABILITIES": "gpu", "PATH": f"{tmp_path}:{fleet.env['PATH']}"}
    first = fleet.loopx("run", *files, **env)
    assert first.returncode == 3
    assert "gpu is complete" in first.stdout
    assert first.stdout.count("  unhealthy  ") == 1
    for remedy in ("gate approve gated accept", "why gated", "goal retry broken"):
        assert f": loopx {remedy}\n" in first.stdout

    (tmp_path / "late-agent").write_text("#!/bin/sh\n")
    (tmp_path / "late-agent").chmod(0o755)
    fleet.client.cancel("gated")
    second = fleet.loopx("run", *files, "--format", "json", **env)
    standings = {row["id"]: row["standing"] for row in json.loads(second.stdout)["goals"]}
    assert (second.returncode, standings["broken"]) == (1, "complete")


def test_with_wait_it_stays_for_a_person_and_replaces_a_dead_worker(fleet, tmp_path):
    file = goal_file(tmp_path, gates=[{"id": "ship", "text": "Go?", "after": ["write"]}])
    run = fleet.start([LOOPX, "run", "--wait", file]).wait_for_log("loopx gate approve docs ship")
    starters = psutil.Process(run.pid).children()
    (worker,) = [p for starter in starters for p in starter.children() if "worker" in p.cmdline()]
    worker.kill()
    run.wait_for_log("The worker died")

    fleet.client.approve("docs", "ship")
    assert run.wait() == 0


def test_two_runs_each_find_the_module_beside_their_goal_file(fleet, tmp_path):
    runs = []
    for name, other in (("left", "right"), ("right", "left")):
        host = {"kind": "python", "callable": f"{name}_agent:work"}
        file = goal_file(
            tmp_path / name, name, host=host, validate=waits_for(tmp_path / other / "in")
        )
        source = f"def work(request):\n    open({str(tmp_path / name / 'in')!r}, 'w').close()\n"
        (tmp_path / name / f"{name}_agent.py").write_text(source)
        runs.append(fleet.start([LOOPX, "run", file]))

    assert [run.wait() for run in runs] == [0, 0]


def test_it_finishes_a_turn_that_it_took_for_another_goal(fleet, tmp_path):
    host = f"touch {tmp_path}/in; {waits_for(tmp_path / 'go')}"
    fleet.client.submit(goal("other", host, todos=[{"text": "One"}, {"text": "Two"}]))
    run = fleet.start([LOOPX, "run", goal_file(tmp_path, command=waits_for(tmp_path / "in"))])
    run.wait_for_log("Finishing a turn of other")
    wait_for(lambda: not fleet.client.overview()["workers"])

    (tmp_path / "go").touch()
    assert run.wait() == 0
    turns = [event for event in fleet.client.history("other") if event["kind"] == "turn"]
    assert [turn["result_kind"] for turn in turns] == ["validated_completion"]


def test_a_setting_that_the_worker_refuses_ends_the_run_at_once(fleet, tmp_path):
    result = fleet.loopx("run", goal_file(tmp_path), LOOPX_NOTIFY="nonsense://here")

    assert result.returncode == 2
    assert "LOOPX_NOTIFY" in result.stdout + result.stderr


def test_a_worker_that_cannot_start_ends_the_run_with_its_log(fleet, tmp_path):
    (tmp_path / "celery.py").write_text("raise SystemExit('celery is broken')")

    result = fleet.loopx("run", goal_file(tmp_path), PYTHONPATH=tmp_path)

    assert result.returncode == 1
    assert "celery is broken" in result.stdout
    assert "keeps dying" in result.stderr


def test_a_provider_that_fails_twice_does_not_end_the_run(fleet, tmp_path):
    (tmp_path / "flaky.py").write_text(
        "failures = [OSError('down'), OSError('down')]\n"
        "def check(decision):\n"
        "    if failures:\n"
        "        raise failures.pop()\n"
        "    return decision\n"
    )

    ran = fleet.loopx("run", goal_file(tmp_path, quota={"provider": "flaky:check"}))

    assert (ran.returncode, "provider failed" in ran.stdout) == (0, True)


def test_flags_run_a_plan_side_by_side_and_land_it(fleet, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "PLAN.md").write_text("- [ ] Left [P]\n- [ ] Right [P]\n")
    commit_all(project)
    words = ["--plan", "PLAN.md", "--parallel", "2", "--sync", "--land", "merge", "--id", "docs"]
    words += ["--setup", "true", "--accept", "ls left* right*"]
    words += ["--command", f"{waits_for(tmp_path / 'go')}; touch $LOOPX_TODO_ID"]
    run = fleet.start([LOOPX, "run", "--objective", "Both", *words], cwd=project)
    run.wait_for_log("turn 1, left").wait_for_log("turn 2, right")

    for view in ("why docs", "status", "goal show docs"):
        assert re.search("turn 1, left.*; turn 2, right", fleet.loopx(*view.split()).stdout), view
    (tmp_path / "go").touch()

    assert run.wait() == 0
    assert "There is no bound in dollars" in run.log
    assert len([*project.glob("left*"), *project.glob("right*")]) == 2
