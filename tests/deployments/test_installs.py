"""outfold in environments of its own, outside the checkout."""

import configparser
import re
import shutil
import site
import sys
from pathlib import Path

import pytest

from tests.deployments.processes import OUTFOLD, ROOT, delta, delta_jars, free_port, run, write_job

pytestmark = pytest.mark.slow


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
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "All"],
    ):
        run("git", *command, cwd=folder)
    return folder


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
    for extras in (["local", *beside_an_engine], ["spark"], ["spark35"]):
        (wanted := tmp_path / "wanted.txt").write_text(f"{ROOT}[{','.join(extras)}]")
        run(sys.executable, "-m", "uv", "pip", "compile", "--python-version", oldest, wanted, UV_SYSTEM_CERTS=1)


def test_the_oldest_scikit_learn_and_deltalake_that_are_allowed_pass_their_tests(tmp_path):
    floors = set(re.findall(r"(scikit-learn|deltalake)>=([\d.]+)", (ROOT / "setup.cfg").read_text()))
    scripts = environment_with(tmp_path / "env", *(f"{name}=={floor}" for name, floor in floors), "--editable", ROOT)
    tests = ["tests/test_sklearn.py", "tests/store/test_versions.py", "tests/test_engines.py"]
    run(scripts / "python", "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, OUTFOLD_ENGINE="embedded")


def test_with_only_the_local_extra_the_demo_runs_without_java_and_spark_is_asked_for_by_name(tmp_path):
    uv, scripts = [sys.executable, "-m", "uv", "--quiet"], tmp_path / "env/bin"
    run(*uv, "venv", "--python", sys.executable, tmp_path / "env")
    run(*uv, "pip", "install", "--python", scripts / "python", "--editable", f"{ROOT}[local,demo]", UV_SYSTEM_CERTS=1)
    shutil.copytree(ROOT / "conf", tmp_path / "conf")
    # Nothing listens at the proxy, so a download would fail, as would a call to the engine by way of it.
    nowhere = f"http://127.0.0.1:{free_port()}"
    closed = {"PATH": scripts, "JAVA_HOME": "", "OUTFOLD_ENGINE": "", "http_proxy": nowhere, "https_proxy": nowhere}
    printed = run(scripts / "python", "-m", "outfold.jobs.flights", cwd=tmp_path, no_proxy="", **closed)
    assert printed.count("Starting the embedded engine ...") == 1
    assert not re.search("WARN|INFO|Warning", printed)
    assert len(delta(tmp_path / "out/flights/december_encoded")) == 28_135
    one_line = "from outfold.jobs import session; print(session.get().range(3).count())"
    assert run(scripts / "python", "-c", one_line, cwd=tmp_path, **closed) == "3\n"
    on_spark = run(scripts / "outfold", "show", "conf/flights.yml", "--engine=spark", cwd=tmp_path, status=1, **closed)
    assert "pip install 'outfold[spark]'" in on_spark
