"""Starting Spark on this machine, with Delta's jars, and saying why if that fails."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from pyspark.sql import SparkSession

from outfold.core import machine
from outfold.core.errors import OutfoldError
from outfold.spark.sessions import connectors, defaults, delta_jars, java
from outfold.storage import azure


def start(
    given: Mapping[str, str],
    jars: str | None,
    repository: str | None,
    verbose: bool,
    stores: Mapping[str, bool | None],
) -> SparkSession:
    """The arguments are those of `session.get`. `stores` says of each whether its connector is wanted."""
    if jars:
        given = delta_jars.combined(delta_jars.in_folder(jars), given)
    java.find()
    ours = defaults.local(verbose) | delta_jars.EXTENSIONS
    packages = [] if "delta-spark" in given.get("spark.jars", "") else [delta_jars.package()]
    if packages := delta_jars.still_needed(packages, given):
        ours[delta_jars.PACKAGES] = ",".join(packages)
    for_stores = connectors.settings_for(stores, given, may_fetch=not jars, repository=repository)
    ours = delta_jars.combined(ours, for_stores)
    inherited = {"SPARK_LOCAL_IP": "127.0.0.1"} | azure.Login.from_variables().secrets()
    with tempfile.TemporaryDirectory() as folder, _launch_output(verbose) as output:
        if repository:
            ours |= delta_jars.only_from(repository, Path(folder))
        chosen = delta_jars.combined(ours, given)
        try:
            with machine.set_briefly(inherited):
                return SparkSession.builder.config(map=_authenticated(chosen)).getOrCreate()
        except RuntimeError:
            output.seek(0)
            said = output.read().decode(errors="replace")
            raise _launch_failure(said, chosen.get(delta_jars.PACKAGES), repository) from None


def _authenticated(settings: Mapping[str, str]) -> dict[str, Any]:
    """Any user of this machine can reach the driver's ports. A local Spark makes up a secret, and keeps it in memory.

    A cluster's secret is the cluster's to set.
    """
    submitted = os.environ.get("PYSPARK_SUBMIT_ARGS", "")
    named = re.search(r"(?:--master[ =]+|spark\.master=)[\"']?(\S+)", submitted)
    master = settings.get("spark.master") or (named[1] if named else "local")
    if not re.match(r"local(?!-cluster)", master) or re.search(r"spark\.authenticate=", submitted):
        return dict(settings)
    return {"spark.authenticate": "true", **settings}


@contextmanager
def _launch_output(verbose: bool) -> Iterator[IO[bytes]]:
    """The JVM inherits our output as it starts. Ivy's report and all its later noise then go to this file."""
    with tempfile.TemporaryFile() as output:
        sys.stdout.flush()
        originals = {} if verbose else {stream: os.dup(stream) for stream in (1, 2)}
        try:
            for stream in originals:
                os.dup2(output.fileno(), stream)
            yield output
        finally:
            for stream, original in originals.items():
                os.dup2(original, stream)
                os.close(original)


def _launch_failure(said: str, packages: str | None, repository: str | None) -> OutfoldError:
    if "unresolved dependency" in said or "download failed" in said:
        source = delta_jars.named(repository)
        return OutfoldError(
            f"cannot fetch Delta's jars and the other packages ({packages}) from {source}.\n"
            "Pass a folder that holds them with --jars, or a Maven repository within reach with --repository."
        )
    last = [line for line in said.splitlines() if line.strip() and not line.startswith("\t")][-3:]
    return OutfoldError("\n".join(["Spark did not start. Run with --verbose to see all that it says.", *last]))
