"""The broadcast budget, and the oldest Spark."""

import subprocess
import sys

import pytest

from outfold.spark.engine.workspace import MB, largest_budget


@pytest.mark.parametrize(("limit", "megabytes"), [(None, 768), ("1g", 768), ("400m", 300), ("8g", 2_048), ("0", 2_048)])
def test_the_budget_stays_below_the_drivers_limit_on_results(limit, megabytes):
    assert largest_budget(limit) == megabytes * MB


@pytest.mark.parametrize(
    "entry", ["import outfold.pipeline", "from outfold.jobs import session; session.get(engine='spark')"]
)
def test_an_older_spark_gets_one_sentence(entry):
    program = f"import pyspark; pyspark.__version__ = '3.4.4'; {entry}"
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert said.endswith("OutfoldError: outfold needs Spark 3.5 or later, and this is Spark 3.4.4.\n")
