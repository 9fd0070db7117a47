"""Google Cloud Storage. Every client finds Google's default credentials itself, and has to be told of an emulator."""

import json
import os
from datetime import timedelta
from urllib.parse import urlsplit

import pyarrow.fs

CURE = "Check the bucket, and GOOGLE_APPLICATION_CREDENTIALS."

_PATIENCE = timedelta(seconds=30)  # pyarrow would otherwise try again for 15 minutes, and say nothing
# With this key the client asks nobody for a token. Under GOOGLE_SKIP_SIGNATURE it still does, for each upload.
_NO_LOGIN = {"disable_oauth": True, "client_email": "", "private_key": "", "private_key_id": ""}


def emulator() -> str | None:
    """Its URL, from the variable that Google's own libraries read. An emulator is sent no credentials."""
    named = os.environ.get("STORAGE_EMULATOR_HOST", "").rstrip("/")
    if not named:
        return None
    return named if "://" in named else f"http://{named}"


def open_bucket(host: str) -> tuple[pyarrow.fs.FileSystem, str]:
    options = {}
    if url := emulator():
        parts = urlsplit(url)
        options = {"anonymous": True, "scheme": parts.scheme, "endpoint_override": parts.netloc}
    return pyarrow.fs.GcsFileSystem(retry_time_limit=_PATIENCE, **options), host


def storage_options(host: str) -> dict[str, str]:
    url = emulator()
    if not url:
        return {}
    key = json.dumps(_NO_LOGIN | {"gcs_base_url": url})
    return {"GOOGLE_SERVICE_ACCOUNT_KEY": key, "GOOGLE_ALLOW_HTTP": str(url.startswith("http://")).lower()}
