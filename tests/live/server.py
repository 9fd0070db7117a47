"""A Redis server of the test's own, on loopback."""

import shutil
import socket
import subprocess
import time

import redis


class Server:
    def __init__(self, folder, *options):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]
        self.url, self.client = f"redis://127.0.0.1:{self.port}", redis.Redis("127.0.0.1", self.port)
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        assert program, "these tests need redis-server"
        self._command = [program, "--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(folder), "--save", ""]
        self._command += options

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.PIPE, text=True)
        for line in self._process.stdout:
            if "Ready to accept connections" in line:
                return self
        raise RuntimeError("redis-server did not start")

    def kill(self):
        self._process.kill()
        self._process.communicate()

    __enter__ = start

    def __exit__(self, *_):
        self.kill()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.005)
