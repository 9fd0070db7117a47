import os

import pytest

from outfold.engine.differences import is_connect
from outfold.jobs import cli, session
from outfold.sessions import defaults
from tests import selection
from tests.frames import NO_COMPILING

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


def pytest_addoption(parser):
    parser.addoption("--tier", choices=["quick", "ci", "wide"], help="run one tier of tests/selection.py")


def pytest_configure(config):
    if config.getoption("tier"):
        config.option.markexpr = ""  # the tier says which slow tests run


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    tier = config.getoption("tier")
    if not tier:
        return
    if config.args_source is not pytest.Config.ArgsSource.ARGS:  # all tests were collected
        for pattern in selection.PATTERNS:
            if not any(selection.matches(pattern, item.nodeid) for item in items):
                raise pytest.UsageError(f"tests/selection.py lists {pattern!r}, which matches no test.")
    chosen, others = [], []
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        is_chosen = selection.tier_of(item.nodeid, marks, os.environ.get("OUTFOLD_ENGINE")) == tier
        (chosen if is_chosen else others).append(item)
    config.hook.pytest_deselected(items=others)
    items[:] = chosen


def pytest_runtest_setup(item):
    other_engine = "spark" if os.environ.get("OUTFOLD_ENGINE") == "embedded" else "embedded"
    if item.get_closest_marker(f"{other_engine}_only"):
        pytest.skip(f"it needs OUTFOLD_ENGINE={other_engine}")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """A real session with Delta: local, on the engine that OUTFOLD_ENGINE names, or on the server at SPARK_REMOTE."""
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
    if "spark" in request.fixturenames and not is_connect(spark := request.getfixturevalue("spark")):
        spark.catalog.clearCache()
