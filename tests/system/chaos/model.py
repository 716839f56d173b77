"""A scripted model that bills each goal apart, and that can be down."""

import json
from collections import Counter

from tests.support.model_server import HttpError, ModelServer, Say


class BillingModel(ModelServer):
    def __init__(self):
        super().__init__()
        self.otherwise = Say("Done", input_tokens=None, output_tokens=1000)
        self.outage = None
        """Either "refuses", or "hangs up", which it does after it has billed the request."""
        self.dollars = Counter()

    def next_step(self, body, headers):
        if self.outage == "refuses":
            return HttpError(503)
        step = super().next_step(body, headers)
        micros = sum(self.prices[k] * getattr(step, f"{k}_tokens") for k in ("input", "output"))
        with self._lock:
            self.dollars[json.loads(body)["messages"][0]["content"]] += micros / 1e6
        if self.outage:
            raise ConnectionError
        return step
