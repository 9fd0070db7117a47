"""outfold as a stage of a Spark ML `Pipeline`."""

import json
import warnings
import weakref
from typing import Any

from pyspark.ml import Estimator, Model
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
    MLReadable,
    MLReader,
    MLWritable,
    MLWriter,
)
from pyspark.sql import DataFrame, SparkSession

from outfold.core.errors import LeakWarning, OutfoldError
from outfold.guards import thin_folds
from outfold.rate_table import RateTable
from outfold.serving.stored_spec import read_spec
from outfold.spark.engine.columns import same_frame
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.checking import check_columns, refuse_taken_names
from outfold.spark.inputs.folds import refuse_other_count
from outfold.spark.rates.fits import fit_frame
from outfold.spark.serving.applying import failing_on_old_rows
from outfold.spark.serving.training_copies import Training
from outfold.spec import Spec

__all__ = ["OutfoldEncoder", "OutfoldModel"]

_NOT_COMPARED = (
    "these rows could not be compared with the training rows, so all get the serving rates. "
    "If some were trained on, their encodings hold their own labels."
)


class OutfoldEncoder(Estimator, DefaultParamsReadable, DefaultParamsWritable):
    """A stage that adds the spec's outputs, and feeds the later stages with values that hold no row's own label.

    Parameters
    ----------
    spec : Spec
        What to encode and how.

    Attributes
    ----------
    smoothing : Param
        If set, it overrides the spec's, so that a parameter grid can vary it.

    Raises
    ------
    OutfoldError
        When fitted, for all that `outfold.fit` refuses.

    Examples
    --------
    >>> from outfold.pipeline import OutfoldEncoder
    >>> spec = outfold.Spec(target="fraud", task="binary", features="shop", scheme={"column": "part"})
    >>> encoder = OutfoldEncoder(spec)
    >>> encoder.fit(payments, {encoder.smoothing: 2}).rates.m
    {'shop': 2.0}
    """

    spec: Param = Param(Params._dummy(), "spec", "the spec, as JSON", TypeConverters.toString)
    smoothing: Param = Param(Params._dummy(), "smoothing", "m: a number, or auto")

    def __init__(self, spec: Spec | None = None) -> None:
        super().__init__()
        if isinstance(spec, Spec):
            self.set(self.spec, json.dumps(spec.stored()))
        elif spec is not None:
            raise OutfoldError(f"the spec is a {type(spec).__name__}. Build one with outfold.Spec(...).")

    def _fit(self, dataset: DataFrame) -> "OutfoldModel":
        if not self.isSet(self.spec):
            raise OutfoldError("the encoder has no spec. Build it as OutfoldEncoder(Spec(...)).")
        spec, _ = read_spec(json.loads(self.getOrDefault(self.spec)))
        if self.isSet(self.smoothing):
            spec = spec.replace(smoothing=self.getOrDefault(self.smoothing))
        refuse_taken_names(dataset, check_columns(dataset, spec))
        workspace = Workspace.of(dataset.sparkSession, None)
        with workspace.released_on_failure():
            fitted = fit_frame(dataset, spec, None, workspace)
            refuse_other_count(fitted.rows)
            thin_folds.warn_of_leak(spec, fitted.encoding.folds)
            rates = RateTable(fitted.build_rates())
        model = OutfoldModel(rates, (dataset, fitted.train))
        # A cross-validation fits many models and keeps one. Each frees its cached statistics as it goes.
        weakref.finalize(rates, workspace.close).atexit = False
        return model


class OutfoldModel(Model, MLReadable, MLWritable):
    """The fitted stage. Its training rows get their leak-free values, and all other rows the serving rates.

    `Pipeline.fit` passes the training frame to `transform` to feed the later stages. The rows are also recognised in a
    copy that is filtered, sorted, cached or joined by others. A loaded model no longer has them, so it refuses them
    if they come with their labels.

    Parameters
    ----------
    rates : RateTable
        The rates to serve.
    training : tuple of DataFrame, optional
        The frame that was fitted on, and its training table. `OutfoldEncoder` passes them.

    Attributes
    ----------
    rates : RateTable
    allow_leakage : Param
        If true, a loaded model gives its training rows the serving rates, which hold their own labels.

    Raises
    ------
    OutfoldError
        From `transform`, if a copy of the training rows has lost the columns that tell them apart, or if a
        loaded model is given labelled training rows.

    Examples
    --------
    >>> from outfold.pipeline import OutfoldEncoder
    >>> spec = outfold.Spec(target="fraud", task="binary", features="shop", scheme={"column": "part"}, smoothing=1)
    >>> model = OutfoldEncoder(spec).fit(payments)
    >>> model.transform(payments.where("id = 4")).first().shop_te
    0.25
    >>> model.transform(spark.sql("SELECT 'new' AS shop")).first().shop_te
    0.75
    """

    allow_leakage: Param = Param(
        Params._dummy(), "allow_leakage", "serve labelled training rows too", TypeConverters.toBoolean
    )

    def __init__(self, rates: RateTable, training: tuple[DataFrame, DataFrame] | None = None) -> None:
        super().__init__()
        self._setDefault(allow_leakage=False)
        self.rates = rates
        self._training = Training(rates.spec, *training) if training else None

    def _transform(self, dataset: DataFrame) -> DataFrame:
        training, allow_leakage = self._training, self.getOrDefault(self.allow_leakage)
        if training is None or dataset.isStreaming:
            return self.rates.apply(dataset, allow_leakage=allow_leakage)
        if same_frame(dataset, training.given):
            return training.leak_free
        rates = self.rates.spark_rates(dataset.sparkSession)
        try:
            identity = training.find_identity(dataset)
        except Exception:  # its class differs under Connect. The training files may be gone, and serving goes on
            served = self.rates.apply(dataset, allow_leakage=allow_leakage)
            warnings.warn(_NOT_COMPARED, LeakWarning, stacklevel=3)
            return served
        if identity is not None:
            return training.restore(dataset, rates.look_up(dataset), identity)
        return rates.look_up(dataset if allow_leakage else failing_on_old_rows(dataset, rates.header))

    def write(self) -> MLWriter:
        """Spark ML's writer, which `save` uses. The rates become a Delta table in the stage's folder."""
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader:
        """Spark ML's reader, which `load` uses."""
        return _Reader()


def _session_or_context(spark: SparkSession) -> Any:
    """Spark ML's functions for a stage's metadata take a session since Spark 4, and its context before that."""
    takes_a_session = "SparkSession" in str(DefaultParamsWriter.saveMetadata.__annotations__.get("sc"))
    return spark if takes_a_session else spark.sparkContext


class _Writer(MLWriter):
    def __init__(self, model: OutfoldModel) -> None:
        super().__init__()
        self.model = model

    def saveImpl(self, path: str) -> None:
        DefaultParamsWriter.saveMetadata(self.model, path, _session_or_context(self.sparkSession))
        self.model.rates.save(f"{path}/rates")


class _Reader(MLReader):
    def load(self, path: str) -> Any:
        model = OutfoldModel(RateTable.load(self.sparkSession, f"{path}/rates"))
        metadata = DefaultParamsReader.loadMetadata(path, _session_or_context(self.sparkSession))
        DefaultParamsReader.getAndSetParams(model, metadata)
        return model._resetUid(metadata["uid"])
