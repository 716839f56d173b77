"""What a broker can do to messages: lose them, double them, or hold nonsense."""

import json

HINT_QUEUES = ("turns", "turns.v2", "monitors", "monitors.v2", "ticks")


def call(task, *args):
    return {
        "headers": {"task": task, "id": "made-up"},
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "properties": {
            "delivery_tag": "made-up",
            "delivery_info": {"exchange": "", "routing_key": ""},
        },
        "body": json.dumps([args, {}, {}]),
    }


MALFORMED = [
    b"\xff\x00 not JSON",
    "[]",
    "{}",
    json.dumps({**call("loopx.turn"), "body": "{{"}),
    json.dumps({**call("loopx.turn"), "headers": None}),
    json.dumps(call("no.such.task")),
    json.dumps(call("loopx.turn")),
    json.dumps(call("loopx.turn", {"not": "an id"})),
    json.dumps(call("loopx.turn", "no-such-goal")),
    json.dumps(call("loopx.poll", "no-such-goal", 7)),
    json.dumps(call("loopx.forge", "no-such-goal")),
    json.dumps(call("loopx.trigger", "no-such-trigger")),
]


def drop_hints(server, settings):
    """Returns how many queues had any."""
    return server.client.delete(*map(settings.queue, HINT_QUEUES))


def double_hints(server, settings, goal_ids):
    """Sends the latest waiting hints again, and two more for each of these goals."""
    for queue in map(settings.queue, HINT_QUEUES):
        if waiting := server.client.lrange(queue, 0, 19):
            server.client.lpush(queue, *waiting)
    hints = [json.dumps(call("loopx.turn", goal_id)) for goal_id in goal_ids for _ in range(2)]
    if hints:
        server.client.lpush(settings.queue("turns"), *hints)


def send_malformed(server, settings):
    for queue in map(settings.queue, ("control", *HINT_QUEUES)):
        server.client.lpush(queue, *MALFORMED)
