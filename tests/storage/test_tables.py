"""A Delta table does the same through deltalake and through Spark."""

import warnings

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from outfold import OutfoldError
from outfold.sessions import EMBEDDED
from outfold.storage import tables
from tests.frames import table

ODD = "it's \\ ${env:HOME} \N{GRINNING FACE}"
ON_SPARK = pytest.mark.spark
PLACES = [
    ("embedded", "path"),
    pytest.param("spark", "table", marks=ON_SPARK),
    pytest.param("spark", "path", marks=[ON_SPARK, pytest.mark.wide]),
]


@pytest.fixture
def target(engine, kind, tmp_path):
    yield tables.at(tmp_path / "table" if kind == "path" else "table:written", engine)
    if kind == "table":
        engine.sql("DROP TABLE IF EXISTS written")


def ours(target):
    return {key: value for key, value in target.properties().items() if key.startswith("outfold.")}


@pytest.mark.parametrize(("engine", "kind"), PLACES, indirect=["engine"])
def test_a_table_is_replaced_with_its_schema_its_partitions_and_our_properties(target):
    assert (target.commit(), target.columns(), target.properties()) == (None, [], {})
    target.replace(pa.table({"a": [1], "b": [2]}), {"outfold.old": "1"}, partitions=["b"])
    target.replace(pa.table({"the shop": ["x"]}), {"outfold.new": ODD})
    assert (table(target.select(None), by=None), ours(target)) == ([{"the shop": "x"}], {"outfold.new": ODD})
    assert target.properties()["delta.enableDeletionVectors"] == "false"


@pytest.mark.parametrize(("engine", "kind"), PLACES, indirect=["engine"])
def test_a_table_takes_one_partition_after_another(target, request):
    if not target.is_in_process:
        request.getfixturevalue("setting")("spark.sql.sources.partitionOverwriteMode", "dynamic")
    target.replace(pa.table({"fold": ["a"], "note": ["first"]}), {"outfold.stamp": "one"}, ["fold"])
    for note in ("replaced", "second"):
        target.replace_partition(pa.table({"note": [note], "fold": [ODD]}), "fold", ODD)
    target.append(pa.table({"note": ["third"], "fold": ["z"]}))
    rows = table(target.select(None), by="note")
    assert [(row["fold"], row["note"]) for row in rows] == [("a", "first"), (ODD, "second"), ("z", "third")]
    assert ours(target) == {"outfold.stamp": "one"}


def test_old_rows_keep_their_properties_if_the_new_ones_fail_and_the_failure_is_their_own(tmp_path):
    def failing():
        yield pa.record_batch({"id": [5]})
        raise OutfoldError("broken")

    target = tables.at(tmp_path)
    target.replace(pa.table({"id": [0, 1]}), {"outfold.version": "one"})
    with pytest.raises(OutfoldError, match=r"^broken$"):
        target.replace(
            pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64()}), failing()), {"outfold.version": "two"}
        )
    assert (len(target.select(None)), ours(target)) == (2, {"outfold.version": "one"})


def test_a_commit_is_read_in_one_order_whichever_columns_are_asked_for(tmp_path):
    target = tables.at(tmp_path)
    for first in range(0, 60_000, 10_000):
        ids = range(first, first + 10_000)
        target.append(pa.table({"id": ids, "the tags": [[f"t{number}"] for number in ids]}))
    commit = target.commit()
    target.append(target.select(commit).slice(0, 1))
    ids, tags = (target.batches(commit, [tables.quoted(name)], "true").read_all()[name] for name in ("id", "the tags"))
    assert (len(ids), tags.type.value_type) == (60_000, pa.string())
    assert tags.to_pylist() == [[f"t{number}"] for number in ids.to_pylist()]


@pytest.mark.parametrize(
    ("place", "words"),
    [("table:main.rates", "no catalog"), ("hdfs://host/rates", "no Hadoop"), ("a[1]", "a path without")],
)
def test_a_place_that_deltalake_cannot_reach_is_refused(place, words):
    with pytest.raises(OutfoldError, match=words):
        tables.at(place, EMBEDDED).commit()


def test_spark_reads_the_names_that_deltalake_wrote_and_deltalake_heeds_sparks_deletion_vectors(spark, tmp_path):
    in_process, on_spark = (tables.at(tmp_path / "names", engine) for engine in (EMBEDDED, spark))
    for name in ("plain", "the shop"):
        in_process.replace(pa.table({name: ["x"]}), {})
    assert table(on_spark.read_pinned()[0], by=None) == [{"the shop": "x"}]

    spark.range(4).coalesce(1).write.option("delta.enableDeletionVectors", True).save(str(tmp_path / "dv"), "delta")
    spark.sql(f"DELETE FROM delta.`{tmp_path}/dv` WHERE id = 2")
    assert tables.at(tmp_path / "dv", EMBEDDED).select(None)["id"].to_pylist() == [0, 1, 3]


@pytest.mark.slow
def test_new_tables_have_no_deletion_vectors_although_the_workspace_turns_them_on(spark, tmp_path):
    default = "spark.databricks.delta.properties.defaults.enableDeletionVectors"
    row = spark.range(1)
    spark.conf.set(default, "true")
    try:
        row.write.format("delta").save(str(tmp_path / "control"))
        tables.at(tmp_path / "written", spark).append(row)
        tables.at(tmp_path / "replaced", spark).replace(row, {})
    finally:
        spark.conf.unset(default)
    assert "deletionVectors" in DeltaTable(tmp_path / "control").protocol().reader_features
    for name in ("written", "replaced"):
        assert DeltaTable(tmp_path / name).protocol().reader_features is None


def test_a_view_has_no_commit_and_is_read_as_it_is(spark):
    spark.range(3).createOrReplaceTempView("three_rows")
    view = tables.at("table:three_rows", spark)
    assert view.commit() is None
    assert view.read_pinned()[0].count() == 3


def test_a_write_to_s3_warns_of_other_drivers_unless_the_log_store_locks(spark):
    rates, log_store = tables.at("s3a://bucket/rates", spark), "spark.delta.logStore.s3a.impl"
    with pytest.warns(UserWarning, match=f"can lose a commit.*{log_store}"):
        rates._warn_of_other_drivers()
    spark.conf.set(log_store, "io.delta.storage.S3DynamoDBLogStore")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            rates._warn_of_other_drivers()
            tables.at("gs://bucket/rates", spark)._warn_of_other_drivers()
    finally:
        spark.conf.unset(log_store)
    assert not [warning for warning in caught if "commit" in str(warning.message)]
