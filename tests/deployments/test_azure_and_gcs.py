"""The commands against Azurite and fake-gcs-server, with nothing but each store's own variables.

Spark reads those as it starts, so its commands run in another process.
"""

import io
import json
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from multiprocessing import get_context
from urllib.parse import unquote
from urllib.request import Request, urlopen

import pandas as pd
import pytest
from deltalake import DeltaTable

from outfold import Lookup, OutfoldError, RateTable, Spec, fit, load
from outfold.jobs import cli
from outfold.storage import files
from tests.deployments import azurite, fake_gcs
from tests.deployments.processes import QUICK, SPEC, environment

pytestmark = pytest.mark.slow

ROWS = pd.DataFrame({"id": range(60), "shop": ["a", "b", "c"] * 20, "y": [1, 0, 0, 1, 1, 0] * 10})
NEW_DAY = b"id,shop,y\n100,c,1\n101,c,1\n102,d,1\n103,d,1\n"
PRIOR = (30 + 4) / 64
AFTER_NEW_DAY = {"c": (2 + 2 * PRIOR) / (22 + 2), "d": (2 + 2 * PRIOR) / (2 + 2)}
EMULATORS = {"azure": azurite, "gcs": fake_gcs}
_OF_THE_STORES = ("AZURE_", "AZURITE_", "GOOGLE_", "SERVICE_ACCOUNT", "STORAGE_EMULATOR_HOST", "AWS_")
# The first save of each writer creates the table, if it is the quicker one.
WRITER = """
import sys, outfold
from outfold.jobs import session
from tests.deployments.test_azure_and_gcs import QUICK, ROWS, SPEC
name, place, engine, saves = sys.argv[1:]
session.get(engine=engine, settings=QUICK if engine == "spark" else {})
rates = outfold.fit(ROWS, outfold.Spec(**SPEC)).rates
print(flush=True)
input()
for at in range(int(saves)):
    rates.save(place, f"{name}{at}", promote=True)
"""


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """Each emulator starts when a test first asks for it."""
    stores = {}
    with ExitStack() as stack:

        def start(name):
            if name not in stores:
                stores[name] = stack.enter_context(EMULATORS[name].serving(tmp_path_factory.mktemp(name)))
                put(stores[name], "lake/rows.parquet", ROWS.to_parquet())
                put(stores[name], "lake/new/day.csv", NEW_DAY)
                put(stores[name], "lake/next/day.csv", b"id,shop\n104,c\n105,d\n")
            return stores[name]

        yield start


@pytest.fixture(params=["azure", pytest.param("gcs", marks=pytest.mark.wide)])  # CI does not build fake-gcs
def store(request, started, monkeypatch):
    store = started(request.param)
    for name in [name for name in os.environ if name.startswith(_OF_THE_STORES)]:
        monkeypatch.delenv(name)
    for name, value in store.variables.items():
        monkeypatch.setenv(name, value)
    return store


only_on_azure = pytest.mark.parametrize("store", ["azure"], indirect=True)


def put(store, path, content):
    with store.client.open_output_stream(path) as file:
        file.write(content)


def delta(store, uri):
    """As delta-rs reads it."""
    return DeltaTable(uri, storage_options=store.for_deltalake).to_pandas()


@contextmanager
def commands(engine, **variables):
    """Runs command lines in one other process, each with a session of its own."""
    inherited = environment(OUTFOLD_ENGINE=engine, OUTFOLD_JARS="", **variables)
    flags = [f"--spark={key}={value}" for key, value in QUICK.items() if engine == "spark"]
    with ProcessPoolExecutor(1, get_context("spawn"), take_variables, (inherited,)) as pool:
        yield lambda line, status=0: pool.submit(run_command, [*line.split(), *flags], status).result()


def take_variables(variables):
    os.environ.clear()
    os.environ.update(variables)


def run_command(arguments, status):
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
        found = cli.main(arguments)
    assert found == status, printed.getvalue()
    return printed.getvalue()


def write_job(store, folder):
    """The training table has the rate table's path, in another bucket."""
    here = f"{store.root}/{folder}"
    train = f"{here}/rates".replace("//lake", "//other")
    places = {"input": f"{store.root}/rows.parquet", "train": train, "rates": f"{here}/rates"}
    put(store, f"lake/{folder}/job.yml", json.dumps(SPEC | places).encode())
    return f"{here}/job.yml", train


def test_the_embedded_engine_runs_the_daily_loop(store):
    job, train = write_job(store, "embedded")
    here = f"{store.root}/embedded"
    with commands("embedded") as outfold:
        outfold(f"fit {job} --version one")
        outfold(f"audit {job} --json {here}/audit.json")
        outfold(f"export {job} --output {here}/export.parquet")
        assert Lookup(f"{here}/export.parquet").encode({"shop": "c"})["shop_te"] == pytest.approx(1 / 22)
        outfold(f"update {job} --input {store.root}/new/*.csv --version two")
        outfold(f"promote {job} --version two")
        outfold(f"apply {job} --input {store.root}/next --output {here}/encoded")
        outfold(f"export {job} --output {here}/export.parquet")
        assert "not a Delta table" in outfold(f"fit {job} --train {store.root}/new --rates {here}/unused", 1)

    assert sorted(delta(store, train)["id"]) == list(range(60))
    assert json.loads(files.read_bytes(f"{here}/audit.json"))["passed"] is True
    assert delta(store, f"{here}/encoded").set_index("shop")["shop_te"].to_dict() == pytest.approx(AFTER_NEW_DAY)
    assert Lookup(f"{here}/export.parquet").encode({"shop": "c"})["shop_te"] == pytest.approx(AFTER_NEW_DAY["c"])
    assert not [file.name for file in files.list_files(here) if file.name.startswith(".")]


@pytest.mark.spark
@pytest.mark.wide
def test_a_local_spark_fetches_its_connector_and_the_engines_take_turns(store):
    job, train = write_job(store, "spark")
    here = f"{store.root}/spark"
    with commands("spark") as on_spark, commands("embedded") as embedded:
        on_spark(f"fit {job} --version one")
        embedded(f"update {job} --input {store.root}/new --version two --promote")
        on_spark(f"apply {job} --input {store.root}/next --output {here}/encoded.csv")
        embedded(f"audit {job} --version one")
        embedded(f"fit {job} --rates {here}/second")  # which replaces Spark's training table

    assert sorted(delta(store, train)["id"]) == list(range(60))
    encoded = pd.read_csv(io.BytesIO(files.read_bytes(f"{here}/encoded.csv")))
    assert encoded.set_index("shop")["shop_te"].to_dict() == pytest.approx(AFTER_NEW_DAY)


@pytest.mark.parametrize(
    ("engine", "saves"),
    [("embedded", 4), pytest.param("spark", 2, marks=[pytest.mark.spark, pytest.mark.wide])],
    ids=["embedded", "spark"],
)
def test_two_writers_lose_nothing(store, engine, saves):
    place = f"{store.root}/raced-on-{engine}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": azurite.ROOT}
    pipes["env"] = environment(OUTFOLD_ENGINE=engine)
    with ExitStack() as stack:
        writers = []
        for name in "ab":
            command = [sys.executable, "-c", WRITER, name, place, engine, str(saves)]
            writers.append(stack.enter_context(subprocess.Popen(command, **pipes)))
            stack.callback(writers[-1].kill)
        for writer in writers:
            writer.stdout.readline()
        for writer in writers:
            writer.stdin.write(b"\n")
            writer.stdin.flush()
        assert [writer.wait(600) for writer in writers] == [0, 0]

    rows = delta(store, place)
    names = [f"{name}{at}" for name in "ab" for at in range(saves)]
    assert rows.query("kind == 'level'").groupby("version")["n"].sum().to_dict() == dict.fromkeys(names, 60)
    assert len(rows.query("kind == 'current'")) == 1


def test_rates_are_kept_on_the_store_with_no_change_to_the_environment(store):
    place, variables = f"{store.root}/kept in process", dict(os.environ)
    rates = fit(ROWS, Spec(**SPEC)).rates
    for number in range(4):
        rates.save(place, f"day {number}", promote=True)
    DeltaTable(place, storage_options=store.for_deltalake).create_checkpoint()  # from which the log is then listed
    assert RateTable.forget(place, {"shop": "c"}) == 4
    assert len(RateTable.prune(place, keep=0)) == 3
    assert sorted(load(place, "day 3").levels["level"]) == ["a", "b"]
    assert dict(os.environ) == variables


def test_a_reader_never_finds_half_of_a_file_that_is_being_replaced(store):
    where = f"{store.root}/replaced.txt"
    files.write_text(where, "old" * 1_000)
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [files.write_text(where, "new" * 1_000) for _ in range(15)])
        sizes = set()
        while not writing.done():
            sizes.add(store.client.get_file_info("lake/replaced.txt").size)
        writing.result()
    assert sizes == {3_000}


@only_on_azure
def test_the_blobs_that_hadoop_stores_for_folders_are_not_taken_for_files(store):
    headers = {"x-ms-blob-type": "BlockBlob", "x-ms-meta-hdi_isfolder": "true"}
    for folder in ("parts", "parts/day=1", "parts/day=2"):
        urlopen(Request(f"{store.endpoint}/lake/{folder}?{azurite.sas_token()}", b"", headers, method="PUT")).close()
    put(store, "lake/parts/day=1/rows.parquet", ROWS.to_parquet())
    put(store, "lake/parts/_SUCCESS", b"")
    assert files.is_folder("az://lake/parts")
    assert [file.name for file in files.list_files("az://lake/parts")] == ["_SUCCESS", "day=1/rows.parquet"]
    assert fit("az://lake/parts", Spec(**SPEC)).train["day"].to_pylist() == [1] * 60

    files.write_text("az://lake/parts/report.json", "{}")
    written = [file.name for file in files.list_files("az://lake/parts")]
    assert written == ["_SUCCESS", "day=1/rows.parquet", "report.json"]
    assert files.read_bytes("az://lake/parts/report.json") == b"{}"


@only_on_azure
def test_a_sas_token_signs_in_and_shows_in_no_error(store, monkeypatch):
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", store.endpoint)
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", azurite.sas_token())
    signature = azurite.sas_token().rpartition("sig=")[2]
    job, _ = write_job(store, "signed")
    with commands("embedded") as outfold:
        outfold(f"fit {job}")
        refusals = [outfold("show --rates az://laek/signed/rates", 1)]
        refusals.append(outfold("export --rates az://lake/signed/rates --output az://laek/export.parquet", 1))
    for refusal in refusals:
        assert "container does not exist" in refusal or "not found" in refusal
        assert "Check the container" in refusal
        assert signature not in refusal
        assert unquote(signature) not in refusal


@only_on_azure
@pytest.mark.parametrize("key", ["hunter22", "hunter2!"], ids=["wrong", "not Base64"])
def test_a_bad_key_is_named_and_is_not_shown(store, monkeypatch, key):
    monkeypatch.setenv("AZURE_STORAGE_KEY", key)
    with pytest.raises(
        OutfoldError, match=r"cannot read az://lake/rows\.parquet.*AZURE_STORAGE_ACCOUNT_KEY"
    ) as refusal:
        Lookup("az://lake/rows.parquet")
    assert "hunter2" not in str(refusal.value)
