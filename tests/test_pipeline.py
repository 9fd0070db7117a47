import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.tuning import CrossValidator

from outfold import Spec
from outfold.pipeline import OutfoldEncoder
from tests.frames import column

pytestmark = pytest.mark.slow

SPEC = Spec(target="label", task="binary", id="id", features=["noise"], smoothing=50)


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
    new = df.where("id < 9")
    assert column(loaded.transform(new).select("id", "noise_te"), "noise_te") == column(
        stage.rates.apply(new), "noise_te"
    )
    # The control: the same later stages, fed with the serving rates.
    assert Pipeline(stages=later).fit(loaded.stages[0].transform(df)).stages[-1].summary.areaUnderROC > 0.8
