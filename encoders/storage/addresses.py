"""What a path or a URI names, whichever way it is spelt. Nothing here needs Spark or a network."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from outfold.core.errors import OutfoldError
from outfold.storage import azure, clouds

_URI = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]+):(?P<slashes>/+)(?P<rest>.*)", re.DOTALL)
_AZURE = ("abfs", "az", "azure", "wasb", "wasbs")
_SAME_STORE = {"s3a": "s3", "s3n": "s3", "gcs": "gs"} | dict.fromkeys(_AZURE, "abfss")


class Address(NamedTuple):
    """One spelling for each place. A `%` is a character like any other, as it is in a path given to Spark."""

    store: str  # `file`, `s3`, `gs`, `abfss`, or the URI's own scheme
    host: str  # the bucket, `container@account`, or the server
    path: str  # absolute, with `/` between its parts, no `..` and no slash at its end

    @classmethod
    def of(cls, where: str | os.PathLike[str]) -> "Address":
        written = os.fspath(where)
        uri = _URI.fullmatch(written)
        if not uri:
            return cls("file", "", os.path.abspath(os.path.expanduser(written)).replace(os.sep, "/"))
        scheme = uri["scheme"].lower()
        store = _SAME_STORE.get(scheme, scheme)
        if store == "dbfs":
            return cls("file", "", _mounted(_tidy(uri["rest"])))
        host, path = "", uri["rest"]
        if uri["slashes"] == "//" or store in clouds.BY_STORE:
            host, _, path = path.partition("/")
        if store == "file" and host == "localhost":
            host = ""
        if store == "file" and os.path.splitdrive(path)[0]:  # on Windows, as in file:///C:/rates
            return cls.of(path)
        if store == "abfss":
            host, path = azure.in_full(host.lower(), path)
        return cls(store, host.lower(), _tidy(path))

    @property
    def is_local(self) -> bool:
        return self.store == "file" and not self.host

    @property
    def uri(self) -> str:
        return f"{self.store}://{self.host}{self.path}".rstrip("/")

    def is_within(self, other: "Address") -> bool:
        """Whether this is the other place or lies below it, through any symbolic link."""
        if (self.store, self.host) != (other.store, other.host):
            return False
        if not self.is_local:
            return Path(self.path).is_relative_to(other.path)
        inner, outer = Path(os.path.realpath(self.path)), Path(os.path.realpath(other.path))
        if inner.is_relative_to(outer):
            return True
        # A disk that ignores case has more names for one folder than `realpath` knows.
        existing = [folder for folder in (inner, *inner.parents) if os.path.exists(folder)]
        return os.path.exists(outer) and any(os.path.samefile(folder, outer) for folder in existing)


def is_uri(written: str) -> bool:
    return _URI.fullmatch(written) is not None


def on_databricks() -> bool:
    return "DATABRICKS_RUNTIME_VERSION" in os.environ


def refuse_secrets(written: str) -> None:
    """A location is printed, and stored in table properties, so it may not hold a key."""
    login = re.match(r"[A-Za-z][\w+.-]+://[^/@:]+:[^@]+@", written)
    signature = is_uri(written) and re.search(r"[?&](sig|X-Amz-Signature|X-Goog-Signature)=", written)
    if login or signature:
        raise OutfoldError(
            f"a {written.partition(':')[0]}:// location holds a password or a signature. Take it out, and give "
            "the keys in the store's own variables, such as AWS_SECRET_ACCESS_KEY or AZURE_STORAGE_SAS_TOKEN."
        )


def without_signatures(message: str) -> str:
    """A client's error may quote the URL of its request, and a SAS token is a part of that."""
    return re.sub(r"([?&]sig=)[^&\s'\"]+", r"\1…", message)


def _tidy(path: str) -> str:
    return "/" + os.path.normpath("/" + path.lstrip("/")).replace(os.sep, "/").lstrip("/")


def _mounted(dbfs_path: str) -> str:
    """Where Databricks shows a `dbfs:` path to programs on the driver."""
    return dbfs_path if f"{dbfs_path}/".startswith("/Volumes/") else f"/dbfs{dbfs_path}".rstrip("/")
