"""What a local Spark needs to reach Google Cloud Storage, with Google's default credentials."""

import os
from collections.abc import Mapping

from outfold.spark.engine.releases import release
from outfold.spark.sessions import hadoop, shaded_jars
from outfold.storage import gcp

JAR = "gcs-connector"
_SHA256 = {
    "hadoop3-2.2.34": "fd98accd813c91c38dee9c4330fc117f5b043c491618ea031ed3e9c79ebae768",
    "4.0.9": "137ee0e0d1384af67deb0c0d750276d3ffee1b17dfd55876923205e14ae4e00c",
}
_GCS = "com.google.cloud.hadoop.fs.gcs"


def is_configured() -> bool:
    return bool(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or gcp.emulator())


def fetch(repository: str | None) -> dict[str, str]:
    """Only the shaded build keeps clear of Spark's own libraries."""
    version = "hadoop3-2.2.34" if release(hadoop.version()) < (3, 4) else "4.0.9"
    coordinates = f"com.google.cloud.bigdataoss:{JAR}:{version}"
    return {"spark.jars": shaded_jars.fetch(coordinates, _SHA256[version], repository).as_uri()}


def settings(given: Mapping[str, str]) -> dict[str, str]:
    chosen = {"fs.gs.impl": f"{_GCS}.GoogleHadoopFileSystem", "fs.AbstractFileSystem.gs.impl": f"{_GCS}.GoogleHadoopFS"}
    has_own_login = any(
        key.startswith(("spark.hadoop.fs.gs.auth.", "spark.hadoop.google.cloud.auth.")) for key in given
    )
    if not has_own_login:
        chosen["fs.gs.auth.type"] = "APPLICATION_DEFAULT"  # its own default asks only the machine's metadata server
    if url := gcp.emulator():
        chosen["fs.gs.auth.type"] = "UNAUTHENTICATED"
        chosen |= {"fs.gs.auth.service.account.enable": "false", "fs.gs.auth.null.enable": "true"}  # the same, for 2.2
        chosen["fs.gs.storage.root.url"] = f"{url}/"
        chosen["fs.gs.client.type"] = "HTTP_API_CLIENT"  # the other client speaks gRPC, to Google itself
        chosen["fs.gs.operation.move.enable"] = "false"  # a call that the emulators lack
    return hadoop.as_spark_settings(chosen)
