"""Runs pytest with the given arguments against a Connect server, which it starts and ends."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.deployments.processes import connect_server, environment

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, connect_server(Path(folder)) as port:
        remote = environment(SPARK_REMOTE=f"sc://127.0.0.1:{port}")
        sys.exit(subprocess.call([sys.executable, "-m", "pytest", *sys.argv[1:]], env=remote))
