"""Azure's Blob Storage and Data Lake Storage. Its clients agree on no variables, so they all follow what is read here."""

import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import pyarrow.fs

from outfold.core.errors import OutfoldError

CURE = (
    "Check the container, and AZURE_STORAGE_ACCOUNT_KEY, AZURE_STORAGE_SAS_TOKEN, AZURE_STORAGE_CONNECTION_STRING "
    "or the machine's own Azure identity."
)
# The names that the embedded engine knows.
KEY, SAS_TOKEN = "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_SAS_TOKEN"


class Login(NamedTuple):
    """With neither a key nor a token, each client looks for a service principal or the machine's identity."""

    account: str | None
    key: str | None
    sas_token: str | None
    endpoint: str | None  # an emulator's, with the account's name as its path
    domain: str

    def __repr__(self) -> str:
        return f"Login(account={self.account!r})"

    @classmethod
    def from_variables(cls) -> "Login":
        """A variable of its own wins over the same part of the connection string."""
        parts = _connection_string()
        account = _first_set("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT") or parts.get("accountname")
        key = _first_set(KEY, "AZURE_STORAGE_ACCESS_KEY", "AZURE_STORAGE_KEY")
        sas_token = _first_set(SAS_TOKEN, "AZURE_STORAGE_SAS_KEY")
        if not (key or sas_token):
            key, sas_token = parts.get("accountkey"), parts.get("sharedaccesssignature")
        domain = parts.get("endpointsuffix", "core.windows.net")

        endpoint = (_first_set("AZURE_STORAGE_ENDPOINT") or parts.get("blobendpoint", "")).rstrip("/")
        named, is_azures_own, its_domain = urlsplit(endpoint).netloc.partition(".blob.core.")
        if is_azures_own:  # which a location names anyway
            account, endpoint, domain = account or named, "", f"core.{its_domain}"
        return cls(account, key, None if key else sas_token, endpoint or None, domain)

    def secrets(self) -> dict[str, str]:
        if self.key:
            return {KEY: self.key}
        return {SAS_TOKEN: self.sas_token.lstrip("?")} if self.sas_token else {}


def in_full(host: str, path: str) -> tuple[str, str]:
    """The host as `container@account.dfs.…`, which alone every client reads alike, and the path below it."""
    host = host.replace(".blob.", ".dfs.")  # an account has two front doors to the same files
    if "@" not in host and "." in host:  # pyarrow's form, whose path starts with the container
        container, _, path = path.partition("/")
        return f"{container}@{host}", path
    if "." in host:
        return host, path
    login = Login.from_variables()
    container, _, account = host.partition("@")
    if not (account or login.account):
        raise OutfoldError(
            f"the Azure container {container!r} is named without its account. Set AZURE_STORAGE_ACCOUNT_NAME, or "
            f"write abfss://{container}@ACCOUNT.dfs.core.windows.net/{path}"
        )
    return f"{container}@{account or login.account}.dfs.{login.domain}", path


def open_bucket(host: str) -> tuple[pyarrow.fs.FileSystem, str]:
    container, _, server = host.partition("@")
    account, _, domain = server.partition(".dfs.")
    login = Login.from_variables()
    options = {"blob_storage_authority": f".blob.{domain}", "dfs_storage_authority": f".dfs.{domain}"}
    if login.endpoint:
        url = urlsplit(login.endpoint)
        options = {"blob_storage_authority": url.netloc, "dfs_storage_authority": url.netloc}
        options |= {"blob_storage_scheme": url.scheme, "dfs_storage_scheme": url.scheme}
    if login.key:
        options["account_key"] = login.key
    if login.sas_token:
        options["sas_token"] = "?" + login.sas_token.lstrip("?")
    try:
        return pyarrow.fs.AzureFileSystem(account, **options), container
    except (AttributeError, TypeError):
        raise ImportError("this pyarrow is too old for it, so run `pip install 'pyarrow>=20'`") from None


def upload(file: Path, store: pyarrow.fs.FileSystem, path: str) -> None:
    """pyarrow empties a blob as it starts to write it. So the file goes up under a hidden name, and is then moved."""
    draft = f"{path.rpartition('/')[0]}/.outfold_{uuid.uuid4().hex}"
    try:
        pyarrow.fs.copy_files(str(file), draft, destination_filesystem=store)
        try:
            store.move(draft, path)
        except NotImplementedError:  # only an account with a hierarchical namespace can rename
            store.copy_file(draft, path)
    finally:
        with suppress(OSError):
            store.delete_file(draft)


def for_embedded_engine() -> dict[str, str]:
    login = Login.from_variables()
    if not login.endpoint:
        return login.secrets()
    allows_http = str(login.endpoint.startswith("http://")).lower()
    return login.secrets() | {"AZURE_STORAGE_ENDPOINT": login.endpoint, "AZURE_ALLOW_HTTP": allows_http}


def _connection_string() -> dict[str, str]:
    parts = {}
    for part in os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"):
        name, _, value = part.strip().partition("=")
        parts[name.lower()] = value
    return parts


def _first_set(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)
