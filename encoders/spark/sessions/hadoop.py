"""The Hadoop inside the installed Spark, which a store's connector has to match."""

from pathlib import Path

from pyspark.find_spark_home import _find_spark_home

from outfold.core.errors import OutfoldError


def own_jars() -> list[Path]:
    """Those that Spark loads without being told."""
    return sorted(Path(_find_spark_home(), "jars").glob("*.jar"))


def version() -> str:
    for jar in own_jars():
        if jar.name.startswith("hadoop-client-api-"):
            return jar.stem.removeprefix("hadoop-client-api-")
    raise OutfoldError(
        f"{_find_spark_home()} holds no Hadoop, so no store's connector can be chosen. Use spark-submit, with your own."
    )


def package(module: str) -> str:
    """The Maven coordinates of one of Hadoop's own connectors."""
    return f"org.apache.hadoop:{module}:{version()}"


def as_spark_settings(settings: dict[str, str]) -> dict[str, str]:
    return {f"spark.hadoop.{key}": value for key, value in settings.items()}
