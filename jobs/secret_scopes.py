"""A Databricks secret scope in place of environment variables, which a serverless task cannot be given."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from outfold import OutfoldError
from outfold.core import machine

_OF_A_WAREHOUSE = r"PG[A-Z]+|(SNOWFLAKE|GOOGLE)_[A-Z_]+"
# The secret holds the content of the file that such a variable names.
_NAMES_A_FILE = r".*_PATH|GOOGLE_APPLICATION_CREDENTIALS|PGPASSFILE|PGSSL(CERT|KEY|ROOTCERT)"


@contextmanager
def as_variables(scope: str | None) -> Iterator[None]:
    """Sets each warehouse's variable that the scope has as a key. One that is set already keeps its value."""
    if not scope:
        yield
        return
    with tempfile.TemporaryDirectory() as private_folder:
        values = {}
        for name, secret in _fetch(scope).items():
            if re.fullmatch(_NAMES_A_FILE, name):
                file = Path(private_folder, name)
                file.touch(mode=0o600)
                file.write_bytes(secret)
                values[name] = str(file)
            else:
                values[name] = secret.decode().rstrip("\r\n")  # the line break that `echo` adds
        with machine.set_briefly(values):
            yield


def _fetch(scope: str) -> dict[str, bytes]:
    try:
        from databricks.sdk import WorkspaceClient
    except ImportError:
        raise OutfoldError("--secret-scope needs Databricks' client. Run: pip install databricks-sdk") from None

    by_name = {}
    try:
        secrets = WorkspaceClient().dbutils.secrets
        for entry in secrets.list(scope):
            name = entry.key.upper()  # Databricks ignores the case of a key
            if re.fullmatch(_OF_A_WAREHOUSE, name):
                by_name[name] = bytes(secrets.getBytes(scope, entry.key))
    except Exception as error:  # each kind of compute has classes of its own for these
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise OutfoldError(
            f"cannot read the secret scope {scope!r}: {cause}. Create it, and give the job's user READ on it."
        ) from None
    if not by_name:
        raise OutfoldError(
            f"the secret scope {scope!r} holds no warehouse's secret. Name each key as the variable that it stands "
            f"for: databricks secrets put-secret {scope} PGPASSWORD"
        )
    return by_name
