"""The stock behaviour that each override in workers/celery_patches/ is there for.

A failure here is good news: the library has changed, and the override that the test names can go.
"""

import importlib
import inspect
import pkgutil
from unittest import mock

import kombu
import pytest
import redis
from celery import Celery
from celery.beat import Scheduler
from celery.events.dispatcher import EventDispatcher
from celery.worker.consumer import Consumer
from flower.app import Flower
from kombu.utils.functional import retry_over_time

import loopx.workers
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def channel(server):
    server.client.flushall()
    with kombu.Connection(server.url) as connection:
        yield connection.default_channel
        server.client.config_set("maxmemory", 0)


@pytest.mark.parametrize(
    "override", ["QoS.append", "QoS.ack", "QoS.restore_visible", "Channel._queue_bind"]
)
def test_kombu_raises_on_a_full_redis(server, channel, override):
    with kombu.Connection(server.url) as sender:
        sender.SimpleQueue("q").put("hello")
    message = channel.basic_get("q")
    calls = {
        "QoS.append": lambda: channel.qos.append(message, "tag"),
        "QoS.ack": lambda: channel.qos.ack(message.delivery_tag),
        "QoS.restore_visible": lambda: channel.qos.restore_visible(interval=1),
        "Channel._queue_bind": lambda: channel._queue_bind("exchange", "key", "", "q"),
    }
    server.client.config_set("maxmemory", 1)

    with pytest.raises(redis.ResponseError, match="maxmemory"):
        calls[override]()


@pytest.mark.parametrize("override", ["Channel._brpop_read", "Channel._receive_one"])
def test_kombu_raises_on_a_malformed_message(server, channel, override):
    is_broadcast = override == "Channel._receive_one"
    exchange = kombu.Exchange("e", "fanout" if is_broadcast else "direct")
    kombu.Consumer(channel, [kombu.Queue("q", exchange)], callbacks=[print]).consume()

    def send_and_read():
        server.client.publish("/0.e", "7") if is_broadcast else server.client.lpush("q", "7")
        try:
            channel.connection.client.drain_events(timeout=0.1)
        except TimeoutError:
            return None
        except TypeError as error:
            return error

    assert wait_for(send_and_read, 10)


def test_collect_leaves_a_channel_for_close_to_reconnect__connection_collect(server):
    with kombu.Connection(server.url) as connection:
        channel = connection.default_channel
        connection.collect()
        assert connection._default_channel is channel


def test_kombu_does_not_read_the_urls_of_redis_py__channel_get_pool():
    with pytest.raises(KeyError, match="No such transport"):
        kombu.Connection("unix:///redis.sock").get_transport_cls()


def test_celerys_variables_beat_its_configuration__patched_celery(monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "memory://")
    assert Celery(broker="redis://ours", set_as_current=False).conf.broker_url == "memory://"


def test_celery_waits_up_to_30_seconds_to_reconnect__consumer_ensure_connected():
    assert "interval_max" not in inspect.getsource(Consumer.ensure_connected)
    for function in (kombu.Connection._ensure_connection, retry_over_time):
        assert inspect.signature(function).parameters["interval_max"].default == 30


def test_celery_leaves_an_acknowledgement_to_its_event_loop__consumer_call_soon_ack():
    consumer, acknowledge = mock.Mock(), mock.Mock()
    Consumer.call_soon_ack(consumer, acknowledge)
    assert (acknowledge.called, consumer.hub.call_soon.called) == (False, True)


def test_celery_keeps_every_event_of_an_outage__dispatcher():
    app = Celery(broker="memory://", set_as_current=False)
    assert EventDispatcher(app=app, enabled=False)._outbound_buffer.maxlen is None


def test_beat_wakes_early__tick_scheduler_adjust():
    assert Scheduler.adjust(None, 1.0) < 1.0


def test_flower_keeps_its_first_broker_address__patch_flower():
    assert "@cached_property\n    def broker_uri_with_password" in inspect.getsource(Flower)


def test_nothing_outside_the_folder_extends_celery_or_kombu():
    outside = [each.name for each in pkgutil.iter_modules(loopx.workers.__path__) if not each.ispkg]
    modules = [importlib.import_module(f"loopx.workers.{name}") for name in outside]
    bases = {
        base.__module__.partition(".")[0]
        for module in modules
        for _, each in inspect.getmembers(module, inspect.isclass)
        if each.__module__ == module.__name__
        for base in each.__bases__
    }
    assert "threading" in bases
    assert not bases & {"celery", "kombu"}
