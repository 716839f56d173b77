"""The application class that puts the other patches in place."""

from typing import Any

from celery import Celery

from loopx.model.caching import cached_property
from loopx.settings import Settings
from loopx.state.connection import server_url
from loopx.workers.celery_patches.broker import Backend, connection_class
from loopx.workers.celery_patches.flower import patch_flower, tls_options
from loopx.workers.outages import one_line_errors

_HERE = "loopx.workers.celery_patches"


class PatchedCelery(Celery):
    """Broker and results are always the ledger's Redis.

    Celery lets CELERY_* variables override its configuration, and wants its URLs at import, which
    would start the embedded server.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            "loopx", task_cls=f"{_HERE}.pool:LaneTask", events=f"{_HERE}.events:Events"
        )
        self.settings = settings
        self.conf.update(
            worker_pool=f"{_HERE}.pool:LanePool",
            worker_consumer=f"{_HERE}.consumer:Consumer",
            beat_scheduler=f"{_HERE}.scheduler:TickScheduler",
            broker_use_ssl=settings.redis_url and tls_options(settings.redis_url),
        )
        patch_flower(lambda: self.redis_url)

    @cached_property
    def redis_url(self) -> str:
        with one_line_errors():
            return server_url(self.settings)

    @cached_property
    def Worker(self) -> Any:
        return self.subclass_with_self(f"{_HERE}.worker:Worker")

    @cached_property
    def _connection_class(self) -> Any:
        return connection_class(self.redis_url)

    def _connection(self, url: str | None, **_: Any) -> Any:
        return self._connection_class(transport_options=self.conf.broker_transport_options)

    def _get_backend(self) -> Backend:
        return Backend(self, self.redis_url)
