"""A python host, and a provider, whose behaviour is a function that the test gives."""

from collections import defaultdict

from tests.control_plane.bench import goal_file

HOST = {"callable": "tests.control_plane.scripts:host"}
PROVIDER = "tests.control_plane.scripts:provider"

behaviours = {}
requests = defaultdict(list)


def host(request):
    requests[request["goal_id"]].append(request)
    behaviour = behaviours[request["goal_id"]]
    return behaviour(request) if callable(behaviour) else behaviour


def provider(payload):
    return behaviours["provider"](payload)


def scripted(behaviour=None, goal_id="g", **fields):
    """A goal whose host returns `behaviour`, or what it returns for each request."""
    behaviours[goal_id] = behaviour
    return goal_file(goal_id, host=HOST, **fields)


def asked(field, goal_id="g"):
    return [request[field] for request in requests[goal_id]]


def many(count):
    return [f"t{number}" for number in range(count)]
