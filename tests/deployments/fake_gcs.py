"""fake-gcs-server on loopback, behind `xml_front.py`."""

import json
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pyarrow.fs

from tests.deployments.processes import ROOT, free_ports, listening, running, until

_PROGRAM = ROOT / "build/fake-gcs/fake-gcs-server"
_FRONT = ROOT / "tests/deployments/xml_front.py"
_NO_LOGIN = {"disable_oauth": True, "client_email": "", "private_key": "", "private_key_id": ""}


@contextmanager
def serving(folder):
    """Has the buckets `lake` and `other`. Every client is told to do without credentials, and so looks for none."""
    assert _PROGRAM.exists(), "fake-gcs-server is not installed. Run: make fake-gcs"
    front_port, port = free_ports(2)
    server = f"127.0.0.1:{front_port}"
    flags = {"scheme": "http", "host": "127.0.0.1", "port": port, "backend": "memory"}
    flags |= {"public-host": server, "external-url": f"http://{server}"}
    command = [_PROGRAM, *(f"-{name}={value}" for name, value in flags.items())]
    with (
        running(*command, log=folder / "fake-gcs.log") as emulator,
        running(sys.executable, "-I", _FRONT, front_port, port, log=folder / "front.log") as front,
    ):
        until(lambda: listening(port), emulator)
        until(lambda: listening(front_port), front)
        client = pyarrow.fs.GcsFileSystem(anonymous=True, scheme="http", endpoint_override=server, project_id="outfold")
        client.create_dir("lake")
        client.create_dir("other")
        key = json.dumps(_NO_LOGIN | {"gcs_base_url": f"http://{server}"})
        yield SimpleNamespace(
            client=client,
            root="gs://lake",
            variables={"STORAGE_EMULATOR_HOST": server, "NO_GCE_CHECK": "true"},
            for_deltalake={"service_account_key": key, "allow_http": "true"},
        )
