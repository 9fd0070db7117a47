"""What a warehouse's URL may hold. No message here repeats the URL, or a value in it."""

import re

from outfold.core.errors import OutfoldError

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
