"""The arguments with which Snowflake's connector logs in, from a URL and the environment."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from outfold.core.errors import OutfoldError

_PASSWORD = "SNOWFLAKE_PASSWORD"
_KEY = "SNOWFLAKE_PRIVATE_KEY"
_KEY_PATH = "SNOWFLAKE_PRIVATE_KEY_PATH"
_PASSPHRASE = "SNOWFLAKE_PRIVATE_KEY_PASSPHRASE"
SECRET_VARIABLES = (_PASSWORD, _KEY, _PASSPHRASE)

OPTIONS = ("warehouse", "role", "host", "port", "protocol")
_LOOPBACK = ("127.0.0.1", "localhost")


def arguments(url: str, options: dict[str, str]) -> dict[str, Any]:
    parts = urlsplit(url)
    database, _, schema = map(unquote, parts.path.strip("/").partition("/"))
    if not (parts.username and parts.hostname and database) or ":" in parts.netloc or "/" in schema:
        raise OutfoldError("write Snowflake's URL as snowflake://user@account/database/schema?warehouse=W&role=R.")
    if options.get("protocol", "https") != "https" and options.get("host") not in _LOOPBACK:
        raise OutfoldError("only https keeps a secret on its way to another machine. Take `protocol` out of the URL.")
    if not options.get("port", "443").isdecimal():
        raise OutfoldError("the `port` in Snowflake's URL is not a number.")

    account = parts.hostname.removesuffix(".snowflakecomputing.com")
    place = {"user": unquote(parts.username), "account": account, "database": database}
    if schema:
        place["schema"] = schema
    return place | options | _credentials()


def _credentials() -> dict[str, Any]:
    """A key comes before a password."""
    if path := os.environ.get(_KEY_PATH):
        try:
            pem = Path(path).expanduser().read_bytes()
        except OSError as error:  # whose own text has the path, which by a slip may be the key itself
            raise OutfoldError(f"the file that {_KEY_PATH} names cannot be read: {error.strerror}.") from None
        return _with_key(pem, _KEY_PATH)
    if key := os.environ.get(_KEY):
        return _with_key(key.encode(), _KEY)
    if password := os.environ.get(_PASSWORD):
        return {"password": password}
    raise OutfoldError(f"Snowflake needs a secret. Set {_KEY_PATH} or {_KEY}, or put an access token in {_PASSWORD}.")


def _with_key(pem: bytes, variable: str) -> dict[str, Any]:
    """The key is opened here, since each release of the connector reports a bad one in another way."""
    from cryptography.hazmat.primitives import serialization  # which comes with the connector

    passphrase = None
    if b"BEGIN ENCRYPTED" in pem or b",ENCRYPTED" in pem:  # as PKCS #8 says it, and as PKCS #1 does
        passphrase = os.environ.get(_PASSPHRASE, "").encode()
        if not passphrase:
            raise OutfoldError(f"the key of {variable} is encrypted. Set {_PASSPHRASE}.")
    try:
        key = serialization.load_pem_private_key(pem, passphrase)
    except ValueError:
        if passphrase:
            raise OutfoldError(f"{_PASSPHRASE} does not open the key of {variable}.") from None
        raise OutfoldError(f"{variable} gives no private key in PEM, such as Snowflake's rsa_key.p8.") from None
    plain = key.private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return {"authenticator": "SNOWFLAKE_JWT", "private_key": plain}
