"""Folders, Parquet and Delta as input: every row is read, or the job says why not."""

import gzip
import os
import uuid
from dataclasses import replace
from datetime import date, datetime, time, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from outfold import OutfoldError, Spec
from outfold.jobs import reading, writing
from outfold.jobs.job import Job
from outfold.jobs.readers.delta_tables import find_enclosing
from outfold.jobs.readers.local_rows import LocalRows
from outfold.jobs.roles import Numbering, Roles, respelt
from outfold.sessions import EMBEDDED
from outfold.storage.location import Location
from tests.frames import table

SPEC = Spec(target="y", task="binary", features=["k"], id="id")
MARCH = datetime(2025, 3, 9, 2, 30, tzinfo=timezone.utc)


def save(folder, files):
    """Text is written as it is, and columns as Parquet."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pq.write_table(pa.table(content), folder / name)
        else:
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def read(engine, where, roles=None, **job):
    return table(reading.read(engine, Location.of(where), Job(**job), roles or Roles.of(SPEC)).frame())


def values(rows, name):
    return [row[name] for row in rows]


def test_subfolders_are_read_and_the_job_says_how_much(tmp_path, capsys):
    files = {
        "jan.csv": "id,k\n1,7.0\n",
        "later/on/feb.csv": "Export\nid,k\n2,8.0\n3,9\n",
        "later/plot.png": b"\x89PNG",
        "_SUCCESS": "",
        "._jan.csv": "attributes",
        ".ipynb_checkpoints/jan-checkpoint.csv": "id,k\n1,7\n",
    }
    rows = read(EMBEDDED, save(tmp_path, files), row_numbers="row", csv={"whole": ["k"]})
    assert [(row["k"], row["row"]) for row in rows] == [
        ("7", "jan:1"),
        ("8", "later/on/feb:1"),
        ("9", "later/on/feb:2"),
    ]
    said = capsys.readouterr().err
    assert "Read 3 rows from 2 files." in said
    assert "no table: 'later/plot.png'" in said


@pytest.mark.parametrize(
    ("other", "pattern", "words"),
    [
        ("_feb.csv", "", "'_feb.csv', and Spark cannot read"),
        ("_late/feb.csv", "", "'_late/feb.csv', and Spark cannot read"),
        ("_feb.csv", "*.csv", "'_feb.csv', and Spark cannot read"),
        ("old/_delta_log/0.json", "", "holds a table's log"),
        ("feb.csv", "", "feb.csv lacks the header"),
    ],
)
def test_a_folder_that_cannot_be_read_whole_is_refused(engine, tmp_path, other, pattern, words):
    save(tmp_path, {"jan.csv": "id,k,y\n1,a,1\n", other: "k,id\nb,2\n"})
    with pytest.raises(OutfoldError, match=words):
        read(engine, tmp_path / pattern)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_partition_folders_become_columns_as_they_are_written(engine, tmp_path, ending):
    folders = ["007", "7", "a%2Fb c+é", "__HIVE_DEFAULT_PARTITION__"]
    for index, folder in enumerate(folders):
        content = f"id\n{index}\n" if ending == "csv" else {"id": [index]}
        save(tmp_path, {f"k={folder}/day=2025-03-01/hour={index}/rows.{ending}": content})
    rows = read(engine, tmp_path)
    assert values(rows, "k") == ["007", "7", "a/b c+é", None]
    assert values(rows, "hour") == [0, 1, 2, 3]
    assert values(rows, "day") == [date(2025, 3, 1)] * 4


@pytest.mark.parametrize(
    "files",
    [
        {"K=a/jan.csv": "ID,Y,Note\n1,1,7.0\n", "k=b/feb.csv": "Id,y,NOTE\n2,0,8.0\n"},
        {"K=a/jan.parquet": {"ID": ["1"], "Y": [1]}, "k=b/feb.parquet": {"Id": ["2"], "y": [0]}},
    ],
    ids=["csv", "parquet"],
)
def test_a_files_names_match_in_any_letter_case(tmp_path, files):
    rows = read(EMBEDDED, save(tmp_path, files), csv={"whole": ["note"]})
    assert [(row["id"], row["k"], row["y"]) for row in rows] == [("1", "a", 1), ("2", "b", 0)]


def test_a_name_that_two_columns_fit_is_left_alone():
    assert respelt(["DAY", "Day", "ID", "x"], ["day", "id", "X", "x"]) == ["DAY", "Day", "id", "x"]


def test_parquet_from_pandas_with_nanoseconds_categories_and_times_of_day(engine, tmp_path):
    (folder := tmp_path / "export [1] 100%").mkdir()
    columns = {
        "id": pd.array([1, 2, 3], "uint8"),
        "k": pd.Categorical(["007", None, "7"]),
        "t": pd.to_datetime([MARCH, None, MARCH]).tz_localize(None).as_unit("ns"),
        "opens": [time(9, 30), None, time(23, 0, 10, 250_000)],
    }
    pd.DataFrame(columns).to_parquet(folder / "sales.parquet")
    assert read(engine, folder, row_numbers="row") == [
        {"id": 1, "k": "007", "t": MARCH, "opens": "09:30:00", "row": "sales:1"},
        {"id": 2, "k": None, "t": None, "opens": None, "row": "sales:2"},
        {"id": 3, "k": "7", "t": MARCH, "opens": "23:00:10.25", "row": "sales:3"},
    ]


def test_types_that_delta_lacks_pass_through_with_their_values(tmp_path):
    columns = {
        "id": [1],
        "big": pa.array([2**63], pa.uint64()),
        "key": pa.array([bytes(16)], pa.uuid()),
        "none": [None],
    }
    output = writing.Output(Location.of(tmp_path / "output"), EMBEDDED)
    output.replace(
        reading.read(EMBEDDED, Location.of(save(tmp_path / "in", {"a.parquet": columns})), Job(), Roles()), {}
    )
    assert table(output.read().frame()) == [{"id": 1, "big": 2**63, "key": str(uuid.UUID(int=0)), "none": None}]


def test_parquet_files_get_common_types(engine, tmp_path, request):
    if engine is not EMBEDDED:
        request.getfixturevalue("setting")("spark.sql.session.timeZone", "America/New_York")
    nanoseconds, wall_clock = pa.array([MARCH], pa.timestamp("ns")), pa.array([MARCH], pa.timestamp("us"))
    files = {
        "a.parquet": {"id": [1], "k": [None], "y": [1], "note": [float("nan")], "t": nanoseconds},
        "b.parquet": {
            "id": pa.array([2], pa.int32()),
            "k": ["b"],
            "y": [0.5],
            "note": ["x"],
            "t": wall_clock,
            "new": [1],
        },
        "empty.parquet": {"id": pa.array([], pa.string())},
    }
    assert read(engine, save(tmp_path, files)) == [
        {"id": 1, "k": None, "y": 1.0, "note": None, "t": MARCH, "new": None},
        {"id": 2, "k": "b", "y": 0.5, "note": "x", "t": MARCH, "new": 1},
    ]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"id": [2], "shop": ["b"]}, "column 'k', and 'b.parquet' has it nowhere"),
        ({"id": [2.0], "k": ["b"]}, "'id' is floating-point in some files, and in 'a.parquet'"),
        ({"id": [2], "k": [True]}, "'k' is string in 'a.parquet' and bool in 'b.parquet'"),
    ],
    ids=["a feature is lacking", "an id would be rounded", "no common type"],
)
def test_parquet_files_that_disagree_are_refused_by_name(engine, tmp_path, second, words):
    with pytest.raises(OutfoldError, match=words):
        read(engine, save(tmp_path, {"a.parquet": {"id": [2**53 + 1], "k": ["a"]}, "b.parquet": second}))


def test_a_store_that_only_spark_reaches_is_read_and_guarded_alike(spark, tmp_path, setting):
    # Hadoop's own file system of mount points, which the driver has no client for.
    mounts = f"m{uuid.uuid4().hex}"  # a server remembers each name
    spark.conf.set(f"fs.viewfs.mounttable.{mounts}.link./data", tmp_path.as_uri())
    where = f"viewfs://{mounts}/data"
    nanoseconds = pa.array([MARCH], pa.timestamp("ns"))
    files = {"k=07/a.parquet": {"id": [1], "t": nanoseconds}, "k=7/b.parquet": {"id": [2.0], "at": [time(9)]}}
    save(tmp_path, files)
    assert read(spark, where) == [
        {"id": 1, "t": MARCH, "at": None, "k": "07"},
        {"id": 2, "t": None, "at": "09:00:00", "k": "7"},
    ]
    save(tmp_path, {"k=7/_c.parquet": {"id": [3]}})
    with pytest.raises(OutfoldError, match="Spark cannot read"):
        read(spark, where)


def test_a_partition_folder_of_a_delta_table_is_read_through_the_log(engine, tmp_path):
    for ids in ([1, 2], [3, 4]):
        write_deltalake(tmp_path, pa.table({"id": ids, "k": ["007", "7"]}), partition_by="k", mode="overwrite")
    assert read(engine, tmp_path / "k=007") == [{"id": 3, "k": "007"}]
    with pytest.raises(OutfoldError, match="may hold rows that the table has removed"):
        read(engine, tmp_path / "*" / "*.parquet")


@pytest.mark.parametrize("below", [[], ["k=7"]])
@pytest.mark.parametrize("root", ["s3://sales", "abfss://sales@account.dfs.core.windows.net"])
def test_a_delta_table_may_be_a_whole_bucket(root, below):
    source = Location.of("/".join([root, *below]))
    assert find_enclosing(source, has_log=lambda folder: folder == root) == (Location.of(root), below, True)


@pytest.mark.slow
def test_a_column_default_stays_with_the_input(spark, tmp_path):
    source, output = Location.of(tmp_path / "input"), writing.Output(Location.of(tmp_path / "output"), spark)
    spark.sql(
        f"CREATE TABLE {source.sql} (id INT, k STRING DEFAULT 'a' COMMENT 'kept', y INT DEFAULT 0) USING delta "
        "TBLPROPERTIES ('delta.feature.allowColumnDefaults' = 'supported')"
    )
    spark.sql(f"INSERT INTO {source.sql} (id) VALUES (1)")
    output.replace(reading.read(spark, source, Job(), Roles.of(SPEC)), {})
    assert table(output.read().frame()) == [{"id": 1, "k": "a", "y": 0}]
    assert output.read().frame().schema["k"].metadata == {"comment": "kept"}


def test_a_view_is_read_without_a_pin(spark, capsys):
    spark.range(3).createOrReplaceTempView("recent")
    assert values(read(spark, "table:recent"), "id") == [0, 1, 2]
    assert "Read 3 rows." in capsys.readouterr().err


def number(engine, path, roles):
    df = reading.read(engine, Location.of(path), Job(row_numbers="row"), roles)
    return values(table(df.frame(), by="row"), "row")


def test_daily_files_of_one_name_get_ids_of_their_own_and_keep_them(engine, tmp_path):
    monday, tuesday = "k,y\na,1\nb,0\n", "k,y\nc,1\nd,0\n"
    roles = Roles.of(SPEC.replace(id="row"))
    assert number(engine, save(tmp_path / "1", {"export.csv": monday}), roles) == ["export:1", "export:2"]
    new = number(engine, save(tmp_path / "2", {"export.csv": tuesday}), roles)
    name = new[0].removesuffix(":1")
    assert name.startswith("export@")
    assert new == [f"{name}:1", f"{name}:2"]

    again = {"a/export.csv.gz": gzip.compress(tuesday.encode()), "b/export.csv": monday + "e,1\n"}
    assert number(engine, save(tmp_path / "3", again), roles) == ["export:1", "export:2", "export:3", *new]


def test_a_file_whose_labels_have_arrived_keeps_its_ids(engine, tmp_path):
    spec = SPEC.replace(id="row", scheme={"kind": "as_of", "time": "t", "label_time": "known", "refresh": "0s"})
    roles = Roles.of(spec)
    early = {"k": ["a"], "t": [MARCH], "y": [None], "known": [None]}
    assert number(engine, save(tmp_path, {"export.parquet": early}), roles) == ["export:1"]
    assert number(engine, save(tmp_path, {"export.parquet": early | {"y": [1], "known": [MARCH]}}), roles) == [
        "export:1"
    ]

    # A version that kept no list of its files still tells a new one by its times.
    no_list = replace(roles, numbering=Numbering(cut=datetime(2025, 3, 8, tzinfo=timezone.utc)))
    assert number(engine, tmp_path, no_list)[0].startswith("export@")


def test_ids_and_digests_are_those_that_release_0_2_stored(engine, tmp_path, monkeypatch):
    if engine is not EMBEDDED:
        monkeypatch.setattr("outfold.jobs.on_spark.reader.MOST_ON_DRIVER", 0)
    header = "k,tags,w,t,y\n"
    files = {
        "my export.csv": f"{header}é,x,1.5,2025-03-01 10:00:00,yes\n\n{header},TRUE,2,2025-03-02,no\n",
        "rows.parquet": {
            "k": [7, None],
            "tags": [["a", "b"], None],
            "w": [Decimal("0.1"), None],
            "t": [date(2025, 3, 1), None],
            "y": [True, False],
        },
    }
    scheme = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "0s"}
    roles = Roles.of(SPEC.replace(features=["k", "tags"], weight="w", id="row", scheme=scheme))
    save(tmp_path, files)
    assert number(engine, tmp_path / "my export.csv", roles) == ["my%20export:1", "my%20export:3"]
    assert number(engine, tmp_path / "rows.parquet", roles) == ["rows:1", "rows:2"]
    assert roles.numbering.files == (("my%20export", 3, "330e795b90a34272"), ("rows", 2, "95e22a1eb81f62cb"))


def test_only_the_specs_columns_are_held_and_the_others_pass_through(tmp_path):
    count = 100_000  # more than a batch
    columns = {"note": [f"n{row}" for row in range(count)], "id": range(count), "k": [1.0, float("nan")] * (count // 2)}
    rows = reading.read(EMBEDDED, Location.of(save(tmp_path, {"a.parquet": columns})), Job(), Roles.of(SPEC))
    frame = rows.frame(SPEC)
    assert (frame.column_names, frame["note"].nbytes) == (["note", "id", "k"], 0)

    kept = np.array([3, 70_000, 99_999])
    written = rows.completed(frame, pa.table({"te": kept / 2}), kept).storable().read_all()
    assert written.select(["note", "te"]).to_pydict() == {"note": ["n3", "n70000", "n99999"], "te": [*kept / 2]}


@pytest.mark.parametrize("name", ["rows [1].parquet", "rows.csv", "rows.tsv.gz"])
def test_a_file_gives_back_its_rows_and_outlives_a_failed_write(engine, tmp_path, name):
    output = writing.Output(Location.of(tmp_path / name), engine)
    columns = {"id": [1, 2, 3, 4], "the shop": ["007", "", None, 'a,\n"b"'], "te": [1 / 3] * 4, "t": [MARCH] * 4}
    written = pa.table(columns | {"day": [MARCH.date()] * 4})
    rows = reading.reader_of(engine).adopt(LocalRows.of(written))
    output.replace(rows, {"outfold.version": "one"})

    def broken():
        yield written
        raise OutfoldError("broken")

    with pytest.raises(OutfoldError, match="broken"):
        output.replace(LocalRows(written.schema, broken, 8), {})
    assert table(output.read().frame()) == written.to_pylist()
    assert output.properties()["outfold.version"] == "one"
    assert not any(path.is_dir() for path in tmp_path.iterdir())


def test_an_input_that_changes_between_the_passes_is_refused(tmp_path):
    path = save(tmp_path, {"a.parquet": {"id": [1, 2], "k": ["a", "b"]}}) / "a.parquet"
    before = path.stat()
    rows = reading.read(EMBEDDED, Location.of(path), Job(), Roles.of(SPEC))
    completed = rows.completed(rows.frame(SPEC), pa.table({"te": [0.1, 0.2]}))

    save(tmp_path, {"a.parquet": {"id": [2, 1], "k": ["b", "a"]}})
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # so that only its rows show it
    with pytest.raises(OutfoldError, match="the input changed"):
        completed.storable().read_all()
    path.write_text("half a file")
    with pytest.raises(OutfoldError, match="the input changed"):
        completed.storable().read_all()
