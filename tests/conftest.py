import os

import pytest

from outfold.jobs import cli, defaults, session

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
def _sparks_own_defaults(request):
    """A test with the mark `defaults` runs as in a user's session: with none of the SQL settings that we choose."""
    if not request.node.get_closest_marker("defaults"):
        yield
        return
    spark = request.getfixturevalue("spark")
    ours = [key for key in SMALL | defaults.ANYWHERE if key.startswith("spark.sql.") and spark.conf.isModifiable(key)]
    before = {key: spark.conf.get(key) for key in ours}
    for key in before:
        spark.conf.unset(key)
    yield
    for key, value in before.items():
        spark.conf.set(key, value)


@pytest.fixture
def command(spark, tmp_path, monkeypatch, capsys):
    """Runs a command line in the test's own folder, on the tests' session. Returns all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        found = cli.main(line.split())
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        return printed

    return run


@pytest.fixture(autouse=True)
def _free_caches(request):
    yield
    if "spark" in request.fixturenames and "SPARK_REMOTE" not in os.environ:
        request.getfixturevalue("spark").catalog.clearCache()
