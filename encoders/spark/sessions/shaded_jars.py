"""Fetching the shaded build of a Maven package, which `spark.jars.packages` cannot name, with Spark's own Ivy."""

import hashlib
import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from outfold.core.errors import OutfoldError
from outfold.spark.sessions import delta_jars, hadoop, java
from outfold.storage import files

_SHADED = "[organisation]/[module]/[revision]/[artifact]-[revision]-shaded.[ext]"
_MOST_SECONDS = 600


def fetch(coordinates: str, sha256: str, repository: str | None) -> Path:
    """The jar in the user's cache, to which it is downloaded once."""
    _, name, version = coordinates.split(":")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "outfold").absolute()
    jar = cache / f"{name}-{version}-shaded.jar"
    if jar.is_file() and hashlib.sha256(jar.read_bytes()).hexdigest() == sha256:
        return jar

    source = delta_jars.named(repository)
    cure = "Put it in the folder of --jars, or pass a Maven repository within reach with --repository."
    content = _download(coordinates, repository)
    if content is None:
        raise OutfoldError(f"cannot fetch {jar.name} from {source}. {cure}")
    if hashlib.sha256(content).hexdigest() != sha256:
        raise OutfoldError(f"{jar.name} from {source} is not the jar that its makers published. {cure}")
    with files.replacing(jar) as draft:
        draft.write_bytes(content)
    return jar


def _download(coordinates: str, repository: str | None) -> bytes | None:
    """None if the repository does not give it."""
    ivy = next(jar for jar in hadoop.own_jars() if jar.name.startswith("ivy-"))
    with tempfile.TemporaryDirectory() as folder:
        settings = delta_jars.write_ivy_settings(Path(folder), root=repository, usepoms="false", pattern=_SHADED)
        command = [java.find(), "-jar", str(ivy), "-settings", str(settings), "-cache", folder]
        command += ["-dependency", *coordinates.split(":")]
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(command, capture_output=True, check=False, timeout=_MOST_SECONDS)
        return next((jar.read_bytes() for jar in Path(folder).rglob("*.jar")), None)
