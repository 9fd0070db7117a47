"""The other tests turn adaptive execution and code generation off, to start quickly. Users leave them on."""

import pytest

from outfold import RateTable, Spec, fit, update
from tests.frames import assert_close, plan, random_frame, random_rows, table
from tests.oracle import Oracle
from tests.specs import spec_of

pytestmark = pytest.mark.defaults


@pytest.mark.parametrize(
    ("name", "broadcast_mb"),
    [("kfold, crosses and parents", None), ("kfold, regression, groups", 0), ("order by a fraction", None)],
)
def test_training_follows_the_definitions(spark, name, broadcast_mb):
    spec = spec_of(name)
    rows = random_rows(11, spec["task"])
    train = fit(random_frame(spark, rows), Spec(**spec), broadcast_mb=broadcast_mb).train
    assert "AdaptiveSparkPlan" in plan(train)
    assert spark.conf.get("spark.sql.codegen.wholeStage") == "true"
    assert_close(table(train), Oracle(rows, spec).train(), 1e-7)


def test_a_stored_update_serves_by_the_definitions(spark, tmp_path):
    spec, rows = spec_of("as_of, whole refreshes"), sorted(random_rows(12), key=lambda row: row["t"])
    fitted = fit(random_frame(spark, rows[:40]), Spec(**spec))
    assert_close(table(fitted.train, by="id"), Oracle(by_id(rows[:40]), spec).train())
    fitted.rates.save(tmp_path)
    rates = update(RateTable.load(spark, tmp_path), random_frame(spark, rows[40:]))
    new = random_rows(13, count=20)
    assert_close(table(rates.apply(random_frame(spark, new), allow_leakage=True)), Oracle(rows, spec).serve(new))


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])
