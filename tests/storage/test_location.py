import warnings

import pytest
from deltalake import DeltaTable
from pyspark.sql import functions as F

from outfold.jobs import writing
from outfold.storage.location import Location
from outfold.storage.properties import read_properties


@pytest.mark.slow
@pytest.mark.spark_only
def test_new_tables_have_no_deletion_vectors_although_the_workspace_turns_them_on(spark, tmp_path):
    default = "spark.databricks.delta.properties.defaults.enableDeletionVectors"
    row = spark.range(1)
    spark.conf.set(default, "true")
    try:
        row.write.format("delta").save(str(tmp_path / "control"))
        Location.of(tmp_path / "written").write(row.write)
        writing.replace(row, Location.of(tmp_path / "replaced"), {})
    finally:
        spark.conf.unset(default)
    assert "deletionVectors" in DeltaTable(tmp_path / "control").protocol().reader_features
    for name in ("written", "replaced"):
        assert DeltaTable(tmp_path / name).protocol().reader_features is None


@pytest.mark.spark_only
def test_a_view_has_no_commit_and_is_read_as_it_is(spark):
    spark.range(3).createOrReplaceTempView("three_rows")
    view = Location.of("table:three_rows")
    assert view.commit(spark) is None
    assert view.read_pinned(spark).count() == 3


@pytest.mark.slow
@pytest.mark.spark_only
def test_a_catalog_table_takes_one_partition_after_another(spark, setting):
    setting("spark.sql.sources.partitionOverwriteMode", "dynamic")
    target, odd = Location.of("table:by_fold"), "it's ${env:HOME}"
    writing.replace(spark.sql("SELECT 'a' AS fold, 'first' AS note"), target, {"outfold.stamp": "one"}, "fold")
    try:
        for fold, note in [(odd, "replaced"), (odd, "second")]:
            rows = spark.range(1).select(F.lit(note).alias("note"), F.lit(fold).alias("fold"))
            writing.replace_partition(rows, target, "fold", fold)
        writing.append(spark.sql("SELECT 'third' AS note, 'z' AS fold"), target)
        found = sorted((row.fold, row.note) for row in target.read(spark).collect())
        assert found == [("a", "first"), (odd, "second"), ("z", "third")]
        assert read_properties(spark, target)["outfold.stamp"] == "one"
    finally:
        spark.sql("DROP TABLE by_fold")


def test_on_databricks_a_bare_path_is_also_the_same_path_in_dbfs(monkeypatch):
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "15.4")
    assert Location.of("dbfs:/mnt/rows/train").is_within(Location.of("/mnt/rows"))


@pytest.mark.spark_only
def test_a_write_to_s3_warns_of_other_drivers_unless_the_log_store_locks(spark):
    rates, log_store = Location.of("s3a://bucket/rates"), "spark.delta.logStore.s3a.impl"
    with pytest.warns(UserWarning, match=f"can lose a commit.*{log_store}"):
        rates.warn_of_other_drivers(spark)
    spark.conf.set(log_store, "io.delta.storage.S3DynamoDBLogStore")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            rates.warn_of_other_drivers(spark)
            Location.of("gs://bucket/rates").warn_of_other_drivers(spark)
    finally:
        spark.conf.unset(log_store)
    assert not [warning for warning in caught if "commit" in str(warning.message)]
