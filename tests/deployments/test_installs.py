"""outfold in environments of its own, outside the checkout."""

import configparser
import re
import shutil
import site
import sys
from pathlib import Path

import pytest

from tests.deployments.processes import OUTFOLD, ROOT, delta, delta_jars, free_port, run, write_job
from tests.deployments.selection import AT_THE_FLOORS, ON_THE_OLDEST_SPARK

pytestmark = pytest.mark.slow

UV = [sys.executable, "-m", "uv", "--quiet"]


def environment_with(folder, *requirements):
    """It installs only these, and borrows the other packages, but not outfold, from the tests' environment."""
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--quiet", "--no-deps", *requirements)
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return folder / "bin"


@pytest.fixture
def source(tmp_path):
    """A git repository of the package as it stands."""
    folder = tmp_path / "source"
    for name in ("encoders", "jobs"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "All"],
    ):
        run("git", *command, cwd=folder)
    return folder


@pytest.mark.spark
@pytest.mark.wide
def test_fit_runs_quietly_from_a_wheel_built_from_git_and_its_table_outlives_the_command(source, tmp_path):
    scripts = environment_with(tmp_path / "env", f"git+{source.as_uri()}")
    imported = run(scripts / "python", "-c", "import outfold; print(outfold.__file__)", cwd=tmp_path)
    assert imported.startswith(str(tmp_path / "env"))
    (jars := tmp_path / "jars").mkdir()
    for jar in delta_jars():
        shutil.copy(jar, jars)
    write_job(tmp_path, rates="table:rates")
    printed = run(scripts / "outfold", "fit", "job.yml", "--jars", jars, cwd=tmp_path)
    assert not re.search("WARN|INFO|ivy|log4j|Warning", printed)
    assert len(delta(tmp_path / "train")) == 200
    assert "current" in run(scripts / "outfold", "show", "job.yml", cwd=tmp_path)


@pytest.mark.spark
def test_missing_java_and_jars_are_named_in_a_few_lines(tmp_path):
    write_job(tmp_path)
    closed = ["--repository", (tmp_path / "empty").as_uri(), "--spark", f"spark.jars.ivy={tmp_path}/ivy"]
    for words, flags, variables in [
        ("Install Java 17", [], {"JAVA_HOME": tmp_path}),
        ("holds no delta-spark jar", ["--jars", tmp_path], {}),
        ("cannot fetch Delta's jars", closed, {"OUTFOLD_JARS": ""}),
    ]:
        printed = run(OUTFOLD, "fit", "job.yml", *flags, cwd=tmp_path, status=1, **variables)
        assert words in printed
        assert len(printed.splitlines()) <= 4
    assert not Path(tmp_path, "train").exists()


def test_every_extra_can_be_installed_on_the_oldest_python_that_is_promised(tmp_path):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    oldest = setup["options"]["python_requires"].removeprefix(">=")
    assert f"Python {oldest}+" in (ROOT / "README.md").read_text()
    beside_an_engine = {*setup["options.extras_require"]} - {"local", "spark", "spark35", "dev", "benchmarks"}
    only_packages = {"UV_SYSTEM_CERTS": 1, "UV_PYTHON_DOWNLOADS": "never"}
    for extras in (["local", *beside_an_engine], ["spark"], ["spark35"]):
        (wanted := tmp_path / "wanted.txt").write_text(f"{ROOT}[{','.join(extras)}]")
        run(sys.executable, "-m", "uv", "pip", "compile", "--python-version", oldest, wanted, **only_packages)


def at_the_floors(folder, extras):
    """An environment with the oldest release of each package that outfold names. Gives its folder of scripts."""
    run(*UV, "venv", "--python", sys.executable, folder)
    wheels = ["--only-binary", "numpy,pandas,pyarrow,xxhash,matplotlib,scikit-learn"]
    install(folder, "--resolution", "lowest-direct", *wheels, "--editable", f"{ROOT}[{extras}]")
    return folder / "bin"


def install(folder, *arguments):
    run(*UV, "pip", "install", "--python", folder / "bin/python", *arguments, UV_SYSTEM_CERTS=1)


def test_the_oldest_packages_that_are_allowed_pass_their_tests_with_spark_3_5(tmp_path):
    scripts = at_the_floors(tmp_path / "env", "spark35,plots,sklearn,redis")
    install(tmp_path / "env", "pytest", "polars", "duckdb", "deltalake")
    pytest_there = [scripts / "python", "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    # What was pickled under NumPy 2 does not open under NumPy 1.23.
    run(*pytest_there, "-m", "not (spark or slow)", "-k", "not encoder_of", *AT_THE_FLOORS)
    run(*pytest_there, *ON_THE_OLDEST_SPARK, OUTFOLD_JARS="")


def test_with_only_the_local_extra_the_demo_runs_without_java_and_spark_is_asked_for_by_name(tmp_path):
    scripts = at_the_floors(tmp_path / "env", "local,demo")
    shutil.copytree(ROOT / "conf", tmp_path / "conf")
    # Nothing listens at the proxy, so a download would fail.
    nowhere = f"http://127.0.0.1:{free_port()}"
    closed = {"PATH": scripts, "JAVA_HOME": "", "OUTFOLD_ENGINE": "", "http_proxy": nowhere, "https_proxy": nowhere}
    printed = run(scripts / "python", "-m", "outfold.jobs.flights", cwd=tmp_path, no_proxy="", **closed)
    assert not re.search("WARN|INFO|Warning", printed)
    assert len(delta(tmp_path / "out/flights/december_encoded")) == 28_135

    program = "import outfold; from outfold.jobs import session; "
    program += "print(outfold.RateTable.load(session.get(), 'out/flights/rates').columns[0])"
    assert run(scripts / "python", "-c", program, cwd=tmp_path, **closed) == "tailnum_te\n"
    on_spark = run(scripts / "outfold", "show", "conf/flights.yml", "--engine=spark", cwd=tmp_path, status=1, **closed)
    assert "pip install 'outfold[spark]'" in on_spark
