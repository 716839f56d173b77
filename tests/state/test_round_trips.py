from tests.support.fleet import Fleet


def test_a_turn_takes_three_round_trips_to_the_ledger_and_none_to_send_its_hint(
    own_redis, tmp_path
):
    """Counted at the server, as the commands that came from a connection and not from Lua."""
    turns = 30
    goal = {
        "id": "counted",
        "objective": "Count",
        "host": {"callable": "benchmarks.rig:noop"},
        "todos": [{"text": f"Step {number}"} for number in range(turns)],
    }
    with Fleet(tmp_path, own_redis) as fleet, own_redis.client.monitor() as monitor:
        fleet.client.submit(goal)
        monitor.connection.update_current_socket_timeout(60)
        fleet.start_worker()
        sent = []
        for seen in monitor.listen():
            if seen["client_type"] != "lua":
                sent.append(seen["command"])
            elif "gated" in seen["command"] and seen["command"].startswith("ZADD"):
                break

    # Pulses, ticks and Flower's events go by the clock, and not by the turn.
    on_the_goal = [each for each in sent if each.startswith("EVALSHA") and "goal:counted" in each]
    # On a busy machine a tick may send a hint again, which costs a read.
    assert 3 * turns < len(on_the_goal) < 3.5 * turns
    # A hint is pushed by a commit, and needs no acknowledgement.
    assert not [each for each in sent if each.startswith(("LPUSH", "HDEL", "ZREM"))]
