"""A real S3 store on loopback, which a test can kill and start again."""

import json
import os
import shutil
from contextlib import ExitStack, suppress

import pyarrow.fs
from deltalake import DeltaTable

from tests.deployments.processes import ROOT, free_ports, listening, running, until

KEY, SECRET, REGION = "outfold", "not-a-real-secret", "us-east-1"
_PORTS = [f"{role}.port{kind}" for role in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


class Store:
    def __init__(self, folder):
        self.folder, self._process = folder, ExitStack()
        self.ports = dict(zip(_PORTS, free_ports(len(_PORTS)), strict=True))
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        self.variables = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        user = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))

    def start(self):
        weed = shutil.which("weed", path=f"{ROOT}/build/seaweedfs/bin{os.pathsep}{os.environ['PATH']}")
        assert weed, "SeaweedFS is not installed. Run: make seaweedfs"
        flags = self.ports | {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.electionTimeout": "1s",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 100,
            "volume.minFreeSpace": 0,
            "s3.config": self.folder / "users.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "filer.localSocket": "filer.sock",
        }
        command = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
        process = self._process.enter_context(running(*command, log=self.folder / "weed.log"))
        until(lambda: listening(self.ports["s3.port"]) and self._takes_a_file(), process)

    def kill(self):
        self._process.close()

    def _takes_a_file(self):
        with suppress(OSError):
            self.client.create_dir("lake")
            self.put("lake/ready", b"yes")
            return True
        return False

    @property
    def client(self):
        return pyarrow.fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region=REGION,
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
        )

    def put(self, path, content):
        with self.client.open_output_stream(path) as file:
            file.write(content)

    def get(self, path):
        with self.client.open_input_file(path) as file:
            return file.read()

    def delta(self, path):
        """As delta-rs reads it."""
        options = self.variables | {"AWS_ALLOW_HTTP": "true"}
        return DeltaTable(f"s3://{path}", storage_options=options).to_pandas()
