"""Fetching one jar from a Maven repository, where Spark's own resolver cannot."""

import base64
import hashlib
import os
from http.client import HTTPException
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

from outfold.core.errors import OutfoldError
from outfold.storage import files

_MAVEN_CENTRAL = "https://repo1.maven.org/maven2"
_SECONDS = 60


def fetch(in_maven: str, sha256: str, repository: str | None) -> Path:
    """The jar in the user's cache, to which it is downloaded once."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "outfold").absolute()
    jar = cache / in_maven.rpartition("/")[2]
    if jar.is_file() and hashlib.sha256(jar.read_bytes()).hexdigest() == sha256:
        return jar

    request = _request(f"{(repository or _MAVEN_CENTRAL).rstrip('/')}/{in_maven}")
    cure = "Put it in the folder of --jars, or pass a Maven repository within reach with --repository."
    try:
        with urlopen(request, timeout=_SECONDS) as response:
            content = response.read()
    except (OSError, HTTPException) as error:
        raise OutfoldError(f"cannot fetch {request.full_url}: {error}. {cure}") from None
    if hashlib.sha256(content).hexdigest() != sha256:
        raise OutfoldError(f"{request.full_url} is not the jar that its makers published. {cure}")
    with files.replacing(jar) as draft:
        draft.write_bytes(content)
    return jar


def _request(url: str) -> Request:
    """A password moves from the URL, which errors show, to a header."""
    parts = urlsplit(url)
    login, _, server = parts.netloc.rpartition("@")
    request = Request(parts._replace(netloc=server).geturl())
    if login:
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(unquote(login).encode()).decode()}")
    return request
