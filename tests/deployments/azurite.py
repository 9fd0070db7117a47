"""Microsoft's emulator of Blob Storage on loopback, with an account and a key of the tests' own."""

import base64
import hmac
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import urlencode

import pyarrow.fs

from tests.deployments.processes import ROOT, free_port, listening, running, until

ACCOUNT = "outfold"
KEY = base64.b64encode(b"not a real key, and good only on loopback").decode()
_PROGRAM = ROOT / "build/azurite/node_modules/.bin/azurite-blob"


@contextmanager
def serving(folder):
    """Has the containers `lake` and `other`. A client that is given a key looks for no other credentials."""
    assert _PROGRAM.exists(), "Azurite is not installed. Run: make azurite"
    port = free_port()
    flags = ["--blobHost", "127.0.0.1", "--blobPort", port, "--inMemoryPersistence", "--disableTelemetry"]
    flags.append("--skipApiVersionCheck")  # the clients are released more often than Azurite is
    log = folder / "azurite.log"
    with running(_PROGRAM, *flags, log=log, AZURITE_ACCOUNTS=f"{ACCOUNT}:{KEY}") as process:
        until(lambda: listening(port), process)
        server = f"127.0.0.1:{port}"
        client = pyarrow.fs.AzureFileSystem(
            ACCOUNT,
            account_key=KEY,
            blob_storage_authority=server,
            dfs_storage_authority=server,
            blob_storage_scheme="http",
            dfs_storage_scheme="http",
        )
        client.create_dir("lake")
        client.create_dir("other")
        endpoint = f"http://{server}/{ACCOUNT}"
        yield SimpleNamespace(
            client=client,
            endpoint=endpoint,
            root=f"abfss://lake@{ACCOUNT}.dfs.core.windows.net",
            variables={
                "AZURE_STORAGE_CONNECTION_STRING": f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={endpoint};"
            },
            for_deltalake={"account_key": KEY, "endpoint": endpoint, "allow_http": "true"},
        )


def sas_token(permissions="rwdlac"):
    """For the whole account."""
    fields = {"sp": permissions, "ss": "b", "srt": "sco", "st": "", "se": "2099-01-01", "sip": "", "spr": ""}
    fields["sv"] = "2019-12-12"
    signed = "\n".join([ACCOUNT, *fields.values(), ""])
    signature = base64.b64encode(hmac.digest(base64.b64decode(KEY), signed.encode(), "sha256"))
    return urlencode({name: value for name, value in fields.items() if value} | {"sig": signature})
