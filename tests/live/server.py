"""Redis and Valkey servers of the test's own, on loopback."""

import shutil
import socket
import subprocess
import time
from pathlib import Path

import redis

VALKEY = shutil.which("valkey-server") or str(Path(__file__).parents[2] / "build/valkey/bin/valkey-server")


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


class Server:
    def __init__(self, folder, *options, program=None):
        Path(folder).mkdir(exist_ok=True)
        self.port = free_port()
        self.url, self.client = f"redis://127.0.0.1:{self.port}", redis.Redis("127.0.0.1", self.port)
        program = program or shutil.which("redis-server") or VALKEY
        assert Path(program).exists(), "these tests need redis-server, and `make valkey`"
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
