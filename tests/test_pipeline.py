import json
import shutil
from pathlib import Path

import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.tuning import CrossValidator
from pyspark.sql import functions as F

from outfold import LeakWarning, OutfoldError, Spec
from outfold.pipeline import OutfoldEncoder, OutfoldModel
from tests.frames import column, frame, table

SPEC = Spec(target="label", task="binary", id="id", features=["noise"], smoothing=50, outputs=["te", "n"])


@pytest.fixture(scope="module")
def fitted(spark):
    """Each level is one row, so its leak-free count is 0, and the count that holds its own label is 1."""
    df = spark.range(40).selectExpr("id", "concat('m', id) AS noise", "pmod(hash(id), 2) AS label")
    return df, OutfoldEncoder(SPEC).fit(df)


def counts(model, df):
    return column(model.transform(df), "noise_n", by="noise")


def test_training_rows_in_a_copy_stay_leak_free_and_new_rows_beside_them_are_served(fitted):
    df, model = fitted
    new = df.where("id = 7").withColumn("id", F.lit(100))
    copy = df.where("id < 3").union(new).orderBy(F.desc("id")).select("noise", "id")
    encoded = table(model.transform(copy))
    assert [row["noise_n"] for row in encoded] == [0, 0, 0, 1]
    assert [row["noise_te"] for row in encoded[:3]] == column(model.transform(df), "noise_te")[:3]
    assert column(model.rates.apply(copy), "noise_n") == [1, 1, 1, 1]  # the control


def test_a_copy_is_known_without_its_id_or_with_its_label_cast(fitted):
    df, model = fitted
    assert counts(model, df.where("id < 3").drop("id")) == [0, 0, 0]
    assert counts(model, df.where("id < 3").withColumn("label", F.col("label").cast("double")).cache()) == [0, 0, 0]


@pytest.mark.wide
def test_new_rows_are_served_if_they_reuse_the_ids_or_hold_only_features(fitted):
    df, model = fitted
    renumbered = df.withColumn("id", F.when(F.col("id") < 3, F.col("id")).otherwise(42 - F.col("id")))
    assert counts(model, renumbered) == [1] * 40
    assert counts(model, df.select("noise")) == [1] * 40


def test_training_rows_that_cannot_be_told_apart_are_refused_and_lost_files_do_not_stop_serving(spark, tmp_path):
    rows = [("a", 0, 1), ("a", 1, 0), ("a", 1, 1), ("b", 0, 0), ("b", 0, 0)]
    frame(spark, "shop string, f int, y int", rows).write.parquet(str(tmp_path / "rows"))
    df = spark.read.parquet(str(tmp_path / "rows"))
    model = OutfoldEncoder(Spec(target="y", task="binary", features="shop", scheme={"column": "f"}, outputs="n")).fit(
        df
    )
    assert column(model.transform(df.where("f = 0")), "shop_n", by="shop") == [2, 0, 0]
    with pytest.raises(OutfoldError, match="training rows, and 'shop' cannot tell which"):
        model.transform(df.drop("f"))

    shutil.rmtree(tmp_path / "rows")
    with pytest.warns(LeakWarning, match="could not be compared"):
        served = model.transform(frame(spark, "shop string, y int", [("a", 1)]))
    assert column(served, "shop_n", by=None) == [3]


def test_the_first_releases_pipelines_load_and_keep_their_outputs(spark, tmp_path):
    first = shutil.copytree(Path(__file__).parent / "format_1_pipeline", tmp_path / "first")
    rows = [(0, "a", 0, 1), (1, "a", 1, 1), (2, "b", 0, 0), (3, "b", 1, 1)]
    df = frame(spark, "id int, shop string, f int, y int", rows)
    new = frame(spark, "id int, shop string", [(0, "a"), (1, "b"), (2, "c")])
    assert column(PipelineModel.load(str(first / "fitted")).transform(new), "shop_te") == [0.875, 0.625, 0.75]
    refitted = Pipeline.load(str(first / "unfitted")).fit(df)
    assert column(refitted.transform(df), "shop_te") == pytest.approx([1, 2 / 3, 1, 1 / 3])

    encoder = OutfoldEncoder(refitted.stages[0].rates.spec)
    assert json.loads(encoder.getOrDefault(encoder.spec))["outputs"] == ["te", "n"]


def test_a_loaded_model_refuses_its_labelled_training_rows_unless_told(fitted, tmp_path):
    df, model = fitted
    model.save(str(tmp_path / "model"))
    loaded = OutfoldModel.load(str(tmp_path / "model"))
    with pytest.raises(OutfoldError, match="allow_leakage"):
        loaded.transform(df)
    assert counts(loaded, df.drop("label")) == [1] * 40
    assert column(loaded.transform(df, {loaded.allow_leakage: True}), "noise_n") == [1] * 40


def test_later_stages_learn_nothing_from_a_noise_id_and_the_pipeline_reloads(spark, tmp_path):
    df = spark.range(4_000).selectExpr("id", "id div 2 AS noise", "double(pmod(hash(id), 2)) AS label", "1 AS fold")
    encoder, auc = OutfoldEncoder(SPEC), BinaryClassificationEvaluator()
    later = [VectorAssembler(inputCols=["noise_te"], outputCol="features"), LogisticRegression(maxIter=5)]
    Pipeline(stages=[encoder, *later]).save(str(tmp_path / "unfitted"))
    pipeline = Pipeline.load(str(tmp_path / "unfitted"))
    grid = [{pipeline.getStages()[0].smoothing: 1}]
    search = CrossValidator(estimator=pipeline, estimatorParamMaps=grid, evaluator=auc, numFolds=2).fit(df)
    stage, _, learner = search.bestModel.stages
    assert stage.rates.m == {"noise": 1}
    assert (search.avgMetrics[0], learner.summary.areaUnderROC) == pytest.approx((0.5, 0.5), abs=0.05)

    search.bestModel.save(str(tmp_path / "fitted"))
    loaded = PipelineModel.load(str(tmp_path / "fitted"))
    new = df.where("id < 9").withColumn("id", F.col("id") + 4_000)
    served = column(stage.rates.apply(new), "noise_te")
    assert column(loaded.transform(new).select("id", "noise_te"), "noise_te") == served
    assert column(stage.transform(new), "noise_te") == served
    # The control: the same later stages, fed with the serving rates.
    leaky = loaded.stages[0].transform(df.drop("id"))
    assert Pipeline(stages=later).fit(leaky).stages[-1].summary.areaUnderROC > 0.8
