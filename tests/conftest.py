import os
import time

import pytest

from outfold.jobs import cli, session
from outfold.sessions import EMBEDDED
from outfold.spark.sessions import defaults
from tests.frames import NO_COMPILING

# A time that passes through the machine's own zone comes out wrong here, where in UTC it would go unseen.
if hasattr(time, "tzset"):
    os.environ["TZ"] = "America/New_York"
    time.tzset()

# Tiny tables spend their time in compilers, so every JVM of the tests favours a quick start over a high top speed.
QUICK_START = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=400m -XX:-PrintWarnings -Xverify:none"
os.environ["JAVA_TOOL_OPTIONS"] = QUICK_START
SMALL = NO_COMPILING | {
    "spark.driver.memory": "3g",
    "spark.sql.shuffle.partitions": "2",
    "spark.default.parallelism": "2",
    "spark.master": "local[2]",
    "spark.sql.ui.retainedExecutions": "5",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "spark" in item.fixturenames:
            item.add_marker("spark")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """Real Spark with Delta: a local session, or one on the server at SPARK_REMOTE."""
    own = {"spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse"))}
    return session.get(jars=os.environ.get("OUTFOLD_JARS"), local=SMALL | own, engine="spark")


@pytest.fixture(autouse=True)
def _free_caches(request):
    yield
    # A server's cache is shared with its other clients.
    if "spark" in request.fixturenames and "SPARK_REMOTE" not in os.environ:
        request.getfixturevalue("spark").catalog.clearCache()


@pytest.fixture(params=["embedded", pytest.param("spark", marks=pytest.mark.spark)])
def engine(request, monkeypatch):
    """Runs a test on each engine. It is what `session.get()` gives there."""
    if request.param == "spark":
        request.getfixturevalue("spark")
    monkeypatch.setenv("OUTFOLD_ENGINE", request.param)
    return session.get()


@pytest.fixture(autouse=True)
def _one_engine(request, monkeypatch):
    """A test that does not take `spark` runs in process, although an earlier test may have left a session running."""
    monkeypatch.setenv("OUTFOLD_ENGINE", "spark" if request.node.get_closest_marker("spark") else "embedded")


@pytest.fixture
def in_new_york(engine, request):
    """Moves Spark's session to a zone whose clocks go forward on the ninth day of the random tables."""
    if engine is not EMBEDDED:
        request.getfixturevalue("setting")("spark.sql.session.timeZone", "America/New_York")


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
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in the test's own folder, on Spark if the test takes `spark`. Returns all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        found = cli.main(line.split())
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        return printed

    return run
