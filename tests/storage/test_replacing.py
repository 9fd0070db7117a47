import pytest

from outfold.storage.location import Location
from outfold.storage.properties import read_properties
from outfold.storage.replacing import replace_table


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["path", pytest.param("table", marks=pytest.mark.spark_only)])
def test_a_table_is_replaced_with_its_schema_its_partitions_and_our_properties(spark, tmp_path, kind):
    target = Location.of(tmp_path / "table" if kind == "path" else "table:replaced")
    odd = "it's \\ ${env:HOME} \N{GRINNING FACE}"
    replace_table(spark.sql("SELECT 1 AS a, 2 AS b"), target, {"outfold.old": "1"}, partition="b")
    replace_table(spark.sql("SELECT 'x' AS `the shop`"), target, {"outfold.new": odd})

    assert [row.asDict() for row in target.read(spark).collect()] == [{"the shop": "x"}]
    properties = read_properties(spark, target)
    assert {key: value for key, value in properties.items() if key.startswith("outfold.")} == {"outfold.new": odd}
    assert properties["delta.enableDeletionVectors"] == "false"
