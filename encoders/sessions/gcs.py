"""What a local Spark needs to reach Google Cloud Storage, with Google's default credentials."""

import os
from collections.abc import Mapping

from outfold.sessions import hadoop, single_jars
from outfold.storage import gcp

JAR = "gcs-connector"
# Only the shaded build keeps clear of Spark's own Guava and Protobuf, and `spark.jars.packages` cannot name it.
_IN_MAVEN = "com/google/cloud/bigdataoss/gcs-connector/3.1.22/gcs-connector-3.1.22-shaded.jar"
_SHA256 = "ff14326bc4612d160fc102f8b7e72264e6cff26df5e3e5a9914490b178ff5c26"
_GCS = "com.google.cloud.hadoop.fs.gcs"


def is_configured() -> bool:
    return bool(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or gcp.emulator())


def fetch(repository: str | None) -> dict[str, str]:
    return {"spark.jars": single_jars.fetch(_IN_MAVEN, _SHA256, repository).as_uri()}


def settings(given: Mapping[str, str]) -> dict[str, str]:
    chosen = {"fs.gs.impl": f"{_GCS}.GoogleHadoopFileSystem", "fs.AbstractFileSystem.gs.impl": f"{_GCS}.GoogleHadoopFS"}
    has_own_login = any(
        key.startswith(("spark.hadoop.fs.gs.auth.", "spark.hadoop.google.cloud.auth.")) for key in given
    )
    if not has_own_login:
        chosen["fs.gs.auth.type"] = "APPLICATION_DEFAULT"  # its own default asks only the machine's metadata server
    if url := gcp.emulator():
        chosen["fs.gs.auth.type"] = "UNAUTHENTICATED"
        chosen["fs.gs.storage.root.url"] = f"{url}/"
        chosen["fs.gs.client.type"] = "HTTP_API_CLIENT"  # the other client speaks gRPC, to Google itself
    return hadoop.as_spark_settings(chosen)
