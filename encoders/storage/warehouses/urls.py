"""What a warehouse's URL may hold. No message here repeats the URL, or a value in it."""

import re
from collections.abc import Sequence
from urllib.parse import parse_qsl, urlsplit

from outfold.core.errors import OutfoldError, listed

DEFAULT_TIMEOUT = 1_800  # seconds, for one statement or one upload
LONGEST_REQUEST = 60  # seconds, for a login or another request that is answered at once

_HOLDS_A_SECRET = re.compile(
    r"://[^/?@]*:.*@|[?&](?!passfile=)[^=&]*(pass|pwd|token|secret|private)[^=&]*=", re.IGNORECASE
)


def refuse_secrets(url: str) -> None:
    if _HOLDS_A_SECRET.search(url):
        raise OutfoldError(
            "the warehouse's URL holds a password or a key. Take it out, and set PGPASSWORD, SNOWFLAKE_PASSWORD, "
            "SNOWFLAKE_PRIVATE_KEY_PATH or GOOGLE_APPLICATION_CREDENTIALS."
        )


def options(url: str, known: Sequence[str]) -> dict[str, str]:
    """Those after the `?`."""
    given = dict(parse_qsl(urlsplit(url).query))
    if unknown := [name for name in given if name not in known]:
        raise OutfoldError(f"the warehouse's URL cannot set {listed(unknown)}. It takes {listed(known)}.")
    return given


def timeout(given: str | None) -> int:
    if given is None:
        return DEFAULT_TIMEOUT
    if not re.fullmatch("[1-9][0-9]{0,4}", given):
        raise OutfoldError("the `timeout` in the warehouse's URL is in whole seconds, from 1 to 99999.")
    return int(given)
