"""Azure's Blob Storage and Data Lake Storage. Its clients agree on no variables, so all follow what is read here."""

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
    emulator: str | None  # its URL, without the account's name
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

        endpoint = urlsplit(_first_set("AZURE_STORAGE_ENDPOINT") or parts.get("blobendpoint", ""))
        if ".blob." in endpoint.netloc:  # Azure's own, whose host starts with the account
            its_account, emulator = endpoint.netloc.partition(".")[0], None
            domain = endpoint.netloc.partition(".blob.")[2]
        else:
            its_account = endpoint.path.strip("/")
            emulator = f"{endpoint.scheme}://{endpoint.netloc}" if endpoint.geturl() else None
        return cls(account or its_account or None, key, None if key else sas_token, emulator, domain)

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
    login = _login_for(host)
    container, account, domain = host.partition("@")[0], login.account, login.domain
    options = {"blob_storage_authority": f".blob.{domain}", "dfs_storage_authority": f".dfs.{domain}"}
    if login.emulator:
        url = urlsplit(login.emulator)
        if not url.netloc:
            raise OSError("the endpoint is no URL, so write it as http://127.0.0.1:10000/ACCOUNT")
        options = {"blob_storage_authority": url.netloc, "dfs_storage_authority": url.netloc}
        options |= {"blob_storage_scheme": url.scheme, "dfs_storage_scheme": url.scheme}
        if not login.secrets():
            raise OSError(f"the emulator needs a key of the account {account!r}, and none is set")
    if login.key:
        options["account_key"] = login.key
    if login.sas_token:
        options["sas_token"] = "?" + login.sas_token.lstrip("?")
    try:
        return pyarrow.fs.AzureFileSystem(account, **options), container
    except (AttributeError, TypeError):
        raise ImportError("this pyarrow is too old for it, so run `pip install 'pyarrow>=20'`") from None


def marks_a_folder(store: pyarrow.fs.FileSystem, entry: pyarrow.fs.FileInfo) -> bool:
    """Without a hierarchical namespace, Hadoop stores a folder as an empty blob, which pyarrow lists as a file."""
    if store.type_name != "abfs" or not entry.is_file or entry.size:
        return False
    try:
        store.open_input_file(entry.path).close()
    except OSError as error:
        return "Not a regular file" in str(error)
    return False


def upload(file: Path, store: pyarrow.fs.FileSystem, path: str) -> None:
    """pyarrow empties a blob as it starts to write it. So the file goes up under a hidden name, and is then moved."""
    folder = path.rpartition("/")[0]
    draft = f"{folder}/.outfold_{uuid.uuid4().hex}"
    try:
        pyarrow.fs.copy_files(str(file), draft, destination_filesystem=store)
        try:
            store.move(draft, path)
        except NotImplementedError:  # only an account with a hierarchical namespace can rename
            # pyarrow copies nothing to below such a blob. A folder that holds a file does not need it.
            if marks_a_folder(store, store.get_file_info(folder)):
                store.delete_file(folder)
            store.copy_file(draft, path)
    finally:
        with suppress(OSError):
            store.delete_file(draft)


def storage_options(host: str) -> dict[str, str]:
    login = _login_for(host)
    if not login.emulator:
        return login.secrets()
    return login.secrets() | {"AZURE_STORAGE_ENDPOINT": f"{login.emulator}/{login.account}", "AZURE_ALLOW_HTTP": "true"}


def _login_for(host: str) -> Login:
    """The variables' login, without its secrets if those are another account's."""
    account, _, domain = host.partition("@")[2].partition(".dfs.")
    login = Login.from_variables()
    if login.account and login.account.lower() != account:
        login = login._replace(key=None, sas_token=None)
    return login._replace(account=account, domain=domain)


def _connection_string() -> dict[str, str]:
    parts = {}
    for part in os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"):
        name, _, value = part.strip().partition("=")
        parts[name.lower()] = value
    return parts


def _first_set(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)
