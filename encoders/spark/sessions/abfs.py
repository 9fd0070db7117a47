"""What a local Spark needs to reach Azure's storage, with the variables that the driver follows."""

import os
from collections.abc import Mapping
from urllib.parse import urlsplit

from outfold.spark.sessions import delta_jars, hadoop
from outfold.storage import azure

JAR = "hadoop-azure"
_ABFS = "org.apache.hadoop.fs.azurebfs"
_PLAIN_CHECKPOINTS = "org.apache.spark.sql.execution.streaming.checkpointing.FileSystemBasedCheckpointFileManager"


def is_configured() -> bool:
    login = azure.Login.from_variables()
    return bool(login.account or login.secrets() or login.emulator)


def fetch(repository: str | None) -> dict[str, str]:
    return {delta_jars.PACKAGES: hadoop.package(JAR)}


def settings(given: Mapping[str, str]) -> dict[str, str]:
    login = azure.Login.from_variables()
    chosen: dict[str, str] = {}
    has_own_login = any(key.startswith("spark.hadoop.fs.azure.account.") for key in given)
    if not has_own_login:
        chosen |= _signing_in(login)
    if login.emulator:
        chosen |= _for_emulator(login.emulator)
    return hadoop.as_spark_settings(chosen)


def _signing_in(login: azure.Login) -> dict[str, str]:
    """Hadoop fills in `${env.NAME}` as it reads a setting, so the settings hold no secret."""
    if login.key:
        return _for_its_account(login, {"fs.azure.account.key": f"${{env.{azure.KEY}}}"})
    if login.sas_token:
        token = f"${{env.{azure.SAS_TOKEN}}}"
        return _for_its_account(login, {"fs.azure.account.auth.type": "SAS", "fs.azure.sas.fixed.token": token})
    if not all(map(os.environ.get, ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"))):
        return {}
    authority = os.environ.get("AZURE_AUTHORITY_HOST", "https://login.microsoftonline.com").rstrip("/")
    return {
        "fs.azure.account.auth.type": "OAuth",
        "fs.azure.account.oauth.provider.type": f"{_ABFS}.oauth2.ClientCredsTokenProvider",
        "fs.azure.account.oauth2.client.endpoint": f"{authority}/{os.environ['AZURE_TENANT_ID']}/oauth2/token",
        "fs.azure.account.oauth2.client.id": os.environ["AZURE_CLIENT_ID"],
        "fs.azure.account.oauth2.client.secret": "${env.AZURE_CLIENT_SECRET}",
    }


def _for_its_account(login: azure.Login, for_any: dict[str, str]) -> dict[str, str]:
    if not login.account:
        return for_any
    chosen: dict[str, str] = {}
    for service in ("dfs", "blob"):
        host = f"{login.account}.{service}.{login.domain}"
        chosen |= {f"{key}.{host}": value for key, value in for_any.items()}
    return chosen


def _for_emulator(endpoint: str) -> dict[str, str]:
    """Azurite has only the Blob service, and no hierarchical namespace."""
    url = urlsplit(endpoint)
    port = url.port or (443 if url.scheme == "https" else 80)  # without one, Hadoop would ignore the endpoint
    chosen = {
        "fs.azure.abfs.endpoint": f"{url.hostname}:{port}",
        "fs.azure.account.hns.enabled": "false",
        "fs.azure.fns.account.service.type": "BLOB",
    }
    if url.scheme == "http":
        chosen["fs.abfss.impl"] = f"{_ABFS}.AzureBlobFileSystem"
        chosen["fs.azure.always.use.https"] = "false"
        chosen["fs.azure.networking.library"] = "JDK_HTTP_URL_CONNECTION"  # the other one speaks only HTTPS
        # Delta writes its checksums through this. The default one would insist on HTTPS, and try for many minutes.
        chosen["spark.sql.streaming.checkpointFileManagerClass"] = _PLAIN_CHECKPOINTS
    return chosen
