import os

import pytest

from outfold.jobs import session

# Tiny tables spend their time in compilers, so every JVM of the tests favours a quick start over a high top speed.
QUICK_START = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=400m -XX:-PrintWarnings -Xverify:none"
os.environ["JAVA_TOOL_OPTIONS"] = QUICK_START
SMALL = {
    "spark.driver.memory": "3g",
    "spark.sql.shuffle.partitions": "2",
    "spark.default.parallelism": "2",
    "spark.master": "local[2]",
    "spark.sql.ui.retainedExecutions": "5",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
}


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """A real session with Delta: local, or through the Connect server that SPARK_REMOTE names."""
    own = {"spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse"))}
    return session.get(jars=os.environ.get("OUTFOLD_JARS"), local=SMALL | own)


@pytest.fixture
def setting(spark):
    """Changes Spark settings for one test."""
    before = {}

    def change(key, value):
        before.setdefault(key, spark.conf.get(key))
        spark.conf.set(key, value)

    yield change
    for key, value in before.items():
        spark.conf.set(key, value)


@pytest.fixture(autouse=True)
def _free_caches(request):
    yield
    if "spark" in request.fixturenames and "SPARK_REMOTE" not in os.environ:
        request.getfixturevalue("spark").catalog.clearCache()
