"""Every key that LoopX stores. One namespace's keys share a hash tag."""

from loopx.model.action import Standing

GOAL_PARTS = ("todos", "closed", "history", "inbox", "log", "operations")


class Keys:
    def __init__(self, namespace: str) -> None:
        self.prefix = prefix = f"{{{namespace}}}:"
        self.goals = f"{prefix}goals"
        """Sorted set: every goal, by when it was created."""
        self.gated = f"{prefix}gated"
        """Sorted set: the goals with an open gate."""
        self.folders = f"{prefix}folders"
        """Hash: the topic of a real folder, to the goal whose turn is working in it."""
        self.pools = f"{prefix}pools"
        """Set of names."""
        self.due = f"{prefix}due"
        """Sorted set: the heartbeat's alarms, which include the end of every lease."""
        self.due_monitors = f"{prefix}due:monitors"
        """Sorted set: the alarms of polls and notices."""
        self.hinted = f"{prefix}hinted"
        """Hash: an alarm that has rung, to the queue that its hint went to."""
        self.lanes = f"{prefix}lanes"
        """Set: the queues that have such alarms."""
        self.due_v2 = f"{self.due}:v2"
        self.due_monitors_v2 = f"{self.due_monitors}:v2"
        self.lanes_v2 = f"{self.lanes}:v2"
        """The same three, for the alarms that only a worker of format 2 can serve."""
        self.preferred = f"{prefix}preferred"
        """Hash: a goal, to the site that gets its hints for as long as that site lives."""
        self.workers = f"{prefix}workers"
        """Hash: each worker's description, by name."""
        self.alive = f"{prefix}alive"
        """Sorted set: worker names, by when each counts as gone."""
        self.sites = f"{prefix}sites"
        """Sorted set: the same for sites."""
        self.fleet = f"{prefix}fleet"
        """Hash: the times of the last ticks, how often a worker has joined, and the primary."""
        self.counters = f"{prefix}counters"
        """Hash: totals for the metrics."""
        self.outbox = f"{prefix}outbox"
        """Hash: notices that have yet to be delivered."""
        self.heard = f"{prefix}heard"
        """Sorted set: the chat messages that have been handled, by when each is forgotten."""
        self.removals = f"{prefix}removals"
        """Sorted set: digests of the requests that removed a goal, by when each is forgotten."""
        self.refusals = f"{prefix}refusals"
        """List: the latest commands from other services that were refused."""
        self.scopes = f"{prefix}scopes"
        """Set: the scopes that have preferences."""
        self.tokens = f"{prefix}tokens"
        """Hash: named tokens, hashed."""
        self.sessions = f"{prefix}sessions"
        """Sorted set: digests of the page's sessions, by when each ends."""
        self.sign_in_failures = f"{prefix}sign_in_failures"
        """Sorted set: failed sign-ins and bad tokens, by time."""
        self.triggers = f"{prefix}triggers"
        """Hash: templates, by id."""
        self.tombstones = f"{prefix}tombstones"
        """Hash: the status and spend of each pruned goal."""

    def goal(self, goal_id: str) -> str:
        """Hash: the sections of the goal, its revision and its lease."""
        return f"{self.prefix}goal:{goal_id}"

    def part(self, name: str, goal_id: str) -> str:
        """One of GOAL_PARTS: two hashes by todo id, three capped lists, and a sorted set."""
        return f"{self.prefix}{name}:{goal_id}"

    def standing(self, standing: Standing) -> str:
        """Sorted set: goals, by when they came to stand so."""
        return f"{self.prefix}standing:{standing}"

    def pool(self, name: str) -> str:
        """Hash: limits, and what is spent and reserved."""
        return f"{self.prefix}pool:{name}"

    def pool_marks(self, name: str) -> str:
        """Sorted set: the pool's totals just before each charge, by time."""
        return f"{self.prefix}marks:{name}"

    def ready(self, queue: str) -> str:
        """Sorted set: the alarms hinted on a queue, by when they rang."""
        return f"{self.prefix}ready:{queue}"

    def waiting(self, topic: str) -> str:
        """Sorted set: the goals that wait on a topic, longest unserved first."""
        return f"{self.prefix}waiting:{topic}"

    def preferences(self, scope: str) -> str:
        """Hash, by preference id."""
        return f"{self.prefix}preferences:{scope}"

    def sends(self, channel_id: str) -> str:
        """Sorted set: the times of the last minute's sends to a paced channel. It expires."""
        return f"{self.prefix}sends:{channel_id}"

    def forge(self, name: str) -> str:
        """What workers share about the forge: cached answers, pauses, locks and watches."""
        return f"{self.prefix}forge:{name}"

    def for_lua(self) -> dict[str, str]:
        """Whole keys, and the start of each key that ends in a name."""
        starts = (self.goal, self.pool, self.pool_marks, self.ready, self.waiting)
        return {**vars(self), **{start.__name__: start("") for start in starts}}
