"""Where a local Spark finds Delta: in a folder of jars, in the user's Maven repository, or in Maven Central."""

from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from xml.sax.saxutils import quoteattr

from outfold import OutfoldError

EXTENSIONS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}


def package() -> str:
    """The Maven coordinates that match the installed pyspark and delta-spark."""
    try:
        spark, delta = version("pyspark"), version("delta-spark")
    except PackageNotFoundError:
        raise OutfoldError("delta-spark is not installed. Run: pip install 'outfold[spark]'") from None
    built_for = "" if delta.startswith("4.0.") else "_" + ".".join(spark.split(".")[:2])
    return f"io.delta:delta-spark{built_for}_2.13:{delta}"


def settings(jars: str | None, repository: str | None, folder: Path) -> dict[str, str]:
    if jars:
        found = sorted(Path(jars).expanduser().resolve().glob("*.jar"))
        for needed in ("delta-spark", "delta-storage"):
            missing = not any(needed in jar.name for jar in found)
            if missing:
                raise OutfoldError(f"{jars} holds no {needed} jar. Put {package()} and its dependencies there.")
        return {"spark.jars": ",".join(jar.as_uri() for jar in found)}
    fetched = {"spark.jars.packages": package()}
    if not repository:
        return fetched
    # `spark.jars.repositories` would be asked only after Maven Central, which a closed network lets time out.
    resolver = f'<ibiblio name="own" m2compatible="true" root={quoteattr(repository)}/>'
    own = folder / "ivysettings.xml"
    own.write_text(f'<ivysettings><settings defaultResolver="own"/><resolvers>{resolver}</resolvers></ivysettings>')
    return fetched | {"spark.jars.ivySettings": str(own)}
