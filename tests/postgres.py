"""A PostgreSQL server of the test's own, on a Unix socket in a temporary folder."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from glob import glob
from pathlib import Path

import psycopg


def binaries():
    found = [*sorted(glob("/usr/lib/postgresql/*/bin/pg_ctl")), *filter(None, [shutil.which("pg_ctl")])]
    return Path(found[-1]).parent if found else None


@contextmanager
def server():
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [binaries() / program, "-D", f"{folder}/data", *arguments]
            if user:  # with `user=`, Python would fork beside gRPC's threads, and the child sometimes crashes
                command = ["setpriv", f"--reuid={user}", *command]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-sync")
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-k {folder} -c listen_addresses=''")
        try:
            with psycopg.connect(host=folder, user="test", dbname="postgres") as connection:
                yield connection
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def url(connection):
    return f"postgresql://test@/postgres?host={connection.info.host}"
