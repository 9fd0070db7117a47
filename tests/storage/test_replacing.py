import pytest

from outfold.storage.location import Location
from outfold.storage.properties import read_properties
from outfold.storage.replacing import replace_file, replace_table
from tests.frames import table


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["path", pytest.param("table", marks=pytest.mark.spark_only)])
def test_a_table_is_replaced_with_its_schema_its_partitions_and_our_properties(spark, tmp_path, kind):
    target = Location.of(tmp_path / "table" if kind == "path" else "table:replaced")
    odd = "it's \\ ${env:HOME} \N{GRINNING FACE}"
    replace_table(spark.sql("SELECT 1 AS a, 2 AS b"), target, {"outfold.old": "1"}, partitions=["b"])
    replace_table(spark.sql("SELECT 'x' AS `the shop`"), target, {"outfold.new": odd})

    assert [row.asDict() for row in target.read(spark).collect()] == [{"the shop": "x"}]
    properties = read_properties(spark, target)
    assert {key: value for key, value in properties.items() if key.startswith("outfold.")} == {"outfold.new": odd}
    assert properties["delta.enableDeletionVectors"] == "false"


def test_old_rows_keep_their_properties_if_the_new_ones_fail(spark, tmp_path):
    target = Location.of(tmp_path / "table")
    replace_table(spark.range(2), target, {"outfold.version": "one"})
    with pytest.raises(Exception, match="broken"):
        replace_table(spark.range(3).where("raise_error('broken ' || id) IS NULL"), target, {"outfold.version": "two"})
    assert (target.read(spark).count(), read_properties(spark, target)["outfold.version"]) == (2, "one")


@pytest.mark.parametrize("name", ["rows [1].parquet", "rows.csv", "rows.tsv.gz"])
def test_a_file_gives_back_its_rows_and_outlives_a_failed_write(spark, tmp_path, name):
    target = Location.of(tmp_path / name)
    rows = spark.sql(
        "SELECT id, k AS `the shop`, id / 3 AS te, timestamp'2025-03-01 10:00:00.25Z' AS t, date'2025-03-01' AS day "
        "FROM VALUES (1, '007'), (2, ''), (3, NULL), (4, 'a,\\n\"b\"') AS given(id, k)"
    )
    replace_file(rows, target, {"outfold.version": "one"})
    with pytest.raises(Exception, match="broken"):
        replace_file(spark.range(3).where("raise_error('broken ' || id) IS NULL"), target, {})
    assert (table(target.read(spark)), target.read(spark).dtypes) == (table(rows), rows.dtypes)
    assert read_properties(spark, target)["outfold.version"] == "one"
    assert not any(path.is_dir() for path in tmp_path.iterdir())
