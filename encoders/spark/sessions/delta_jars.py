"""Where a local Spark finds Delta: in a folder of jars, in the user's Maven repository, or in Maven Central."""

import re
from collections.abc import Mapping, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from xml.sax.saxutils import quoteattr

from outfold.core.errors import OutfoldError
from outfold.spark.engine.releases import delta_package

EXTENSIONS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
PACKAGES = "spark.jars.packages"
_LISTS = (PACKAGES, "spark.jars", "spark.sql.extensions")


def package() -> str:
    """The Maven coordinates that match the installed pyspark and delta-spark."""
    try:
        return delta_package(version("pyspark"), version("delta-spark"))
    except PackageNotFoundError:
        raise OutfoldError("delta-spark is not installed. Run: pip install 'outfold[spark]'") from None


def in_folder(jars: str) -> dict[str, str]:
    found = sorted(Path(jars).expanduser().resolve().glob("*.jar"))
    for needed in ("delta-spark", "delta-storage"):
        if not any(needed in jar.name for jar in found):
            raise OutfoldError(f"{jars} holds no {needed} jar. Put {package()} and its dependencies there.")
    return {"spark.jars": ",".join(jar.as_uri() for jar in found)}


def only_from(repository: str, folder: Path) -> dict[str, str]:
    """`spark.jars.repositories` would be asked only after Maven Central, which a closed network lets time out."""
    return {"spark.jars.ivySettings": str(write_ivy_settings(folder, root=repository))}


def write_ivy_settings(folder: Path, **attributes: str | None) -> Path:
    """For one Maven repository, which is Maven Central unless a `root` is given."""
    written = [f"{name}={quoteattr(value)}" for name, value in attributes.items() if value]
    resolver = f'<ibiblio name="own" m2compatible="true" {" ".join(written)}/>'
    own = folder / "ivysettings.xml"
    own.write_text(f'<ivysettings><settings defaultResolver="own"/><resolvers>{resolver}</resolvers></ivysettings>')
    return own


def named(repository: str | None) -> str:
    """For a message, and so without its password."""
    return re.sub(r"//[^/]*@", "//", repository or "Maven Central")


def still_needed(packages: Sequence[str], settings: Mapping[str, str]) -> list[str]:
    """The packages of which the settings name no build, either as a package or as a jar."""
    named = settings.get(PACKAGES, "") + settings.get("spark.jars", "")
    needed = []
    for coordinates in packages:
        artifact = coordinates.split(":")[1].partition("_")[0]  # without the Spark and Scala that it is built for
        if artifact not in named:
            needed.append(coordinates)
    return needed


def combined(ours: Mapping[str, str], theirs: Mapping[str, str]) -> dict[str, str]:
    """The user's settings win, but their packages, jars and extensions are added to ours."""
    chosen = {**ours, **theirs}
    for key in _LISTS:
        if key in ours and key in theirs:
            entries = [entry.strip() for entry in f"{ours[key]},{theirs[key]}".split(",")]
            chosen[key] = ",".join(dict.fromkeys(filter(None, entries)))
    return chosen
