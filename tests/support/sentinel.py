"""A real primary with two replicas and three sentinels, all with a password, and maybe TLS."""

import subprocess
from contextlib import ExitStack, suppress

import redis

from loopx.state.embedded.binary import server_binary
from tests.support.certificates import self_signed
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import wait_for

NAME, PASSWORD = "loopx", "hunter2hunter2"


class SentinelGroup(ExitStack):
    """Running once entered. With TLS the sentinels have the password too, and else they do not."""

    def __init__(self, folder, tls=False):
        super().__init__()
        self._folder = folder
        self._certificate = self_signed(folder) if tls else None
        self.servers, self.sentinels, self._clients = {}, [], {}
        """Servers by port, and sentinels' processes."""

    def __enter__(self):
        super().__enter__()
        try:
            first = self._start_server()
            for _ in range(2):
                self._start_server("--replicaof", "127.0.0.1", first)
            wait_for(lambda: len(self.client(first).execute_command("ROLE")[2]) == 2)
            self._sentinel_ports = [self._start_sentinel(first) for _ in range(3)]
            self.wait_for_replicas(2)
        except BaseException:
            self.close()
            raise
        hosts = ",".join(f"127.0.0.1:{port}" for port in self._sentinel_ports)
        self.url = f"redis+sentinel://:{PASSWORD}@{hosts}/{NAME}/1"
        if self._certificate:
            self.url = f"rediss{self.url[5:]}?ssl_ca_certs={self._certificate[0]}"
        return self

    def client(self, port, password=PASSWORD):
        if port not in self._clients:
            tls = {"ssl": True, "ssl_ca_certs": self._certificate[0]} if self._certificate else {}
            client = redis.Redis("127.0.0.1", port, password=password, protocol=2, **tls)
            self._clients[port] = self.enter_context(client)
        return self._clients[port]

    def sentinel(self, number=-1):
        return self.client(self._sentinel_ports[number], self._certificate and PASSWORD)

    @property
    def primary(self):
        """Its port."""
        return self.sentinel().sentinel_master(NAME)["port"]

    def wait_for_replicas(self, count):
        def is_ready(sentinel):
            replicas = sentinel.sentinel_slaves(NAME)
            in_step = [r for r in replicas if r["master-link-status"] == "ok" and not r["is_sdown"]]
            return (len(in_step), len(sentinel.sentinel_sentinels(NAME))) == (count, 2)

        def all_are_ready():
            with suppress(redis.ConnectionError):
                return all(is_ready(self.sentinel(number)) for number in range(3))

        wait_for(all_are_ready, 90, f"the sentinels to see {count} replicas")

    def fail_over(self):
        """A planned failover. The old primary stays up, and takes writes for a while."""
        old = self.primary
        self.sentinel().execute_command("SENTINEL", "FAILOVER", NAME)
        wait_for(lambda: self.primary != old, 90, "another primary")

    def kill_primary(self):
        old = self.primary
        self.servers[old].kill()
        wait_for(lambda: self.primary != old, 90, "another primary")

    def _tls_flags(self, port):
        cert, key = self._certificate
        files = ("--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert)
        return ("--tls-port", port, "--tls-replication", "yes", "--tls-auth-clients", "no", *files)

    def _start_server(self, *flags):
        port = free_port()
        flags += ("--requirepass", PASSWORD, "--masterauth", PASSWORD)
        flags += ("--repl-diskless-sync-delay", 0)
        flags += self._tls_flags(port) if self._certificate else ("--port", port)
        self.servers[port] = self.enter_context(RedisServer(*flags, unix=True))
        return port

    def _start_sentinel(self, primary):
        port = free_port()
        (config := self._folder / f"sentinel-{port}.conf").write_text(f"""
            bind 127.0.0.1
            logfile {self._folder}/sentinel-{port}.log
            sentinel monitor {NAME} 127.0.0.1 {primary} 2
            sentinel auth-pass {NAME} {PASSWORD}
            sentinel down-after-milliseconds {NAME} 2000
            sentinel failover-timeout {NAME} 4000
        """)
        flags = ("--port", port)
        if self._certificate:
            flags = ("--port", 0, "--requirepass", PASSWORD, *self._tls_flags(port))
        argv = [str(word) for word in (server_binary(), config, "--sentinel", *flags)]
        process = self.enter_context(subprocess.Popen(argv, cwd=self._folder))
        self.callback(process.kill)
        self.sentinels.append(process)
        return port
