import pytest
from pyspark.sql import functions as F

from outfold.aggregates.formula import Formula
from outfold.aggregates.sums import Sums, Visible
from outfold.spark.engine.arithmetic import SPARK


def test_a_chain_of_parents_holds_the_prior_once_and_passes_it_on_exactly(spark):
    unseen = Sums({"n": F.lit(None).cast("double"), "sum0": F.lit(None).cast("double")})
    empty = Sums({"n": F.lit(0.0), "sum0": F.lit(1e-17)})
    seen = Sums({"n": F.lit(2.0), "sum0": F.lit(2.0)})
    overall = Sums({"n": F.lit(7.0), "sum0": F.col("all_labels")})
    formula = Formula(SPARK, fixed_prior=None, min_count=1, origin=0.0)

    passed_on = formula.te(Visible([unseen, empty] * 4, overall, F.lit(3.0)), 0)
    shrunk = formula.te(Visible([unseen, empty, seen], overall, F.lit(3.0)), 0)
    assert str(passed_on).count("all_labels") == 1
    rows = spark.range(1).select(F.lit(1.0).alias("all_labels"))
    [row] = rows.select(passed_on.alias("passed_on"), shrunk.alias("shrunk")).collect()
    assert row.passed_on == 1 / 7
    assert row.shrunk == pytest.approx((2 + 3 / 7) / 5)
