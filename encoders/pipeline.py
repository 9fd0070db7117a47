"""outfold as a stage of a Spark ML `Pipeline`."""

import json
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
from pyspark.sql import DataFrame

from outfold.core.errors import OutfoldError
from outfold.engine.columns import same_frame
from outfold.engine.workspace import Workspace
from outfold.fitting import fit_frame
from outfold.inputs.rows import check_columns
from outfold.rates.rate_table import RateTable
from outfold.spec import Spec

__all__ = ["OutfoldEncoder", "OutfoldModel"]


class OutfoldEncoder(Estimator, DefaultParamsReadable, DefaultParamsWritable):
    """Adds the spec's outputs. `smoothing` overrides the spec's, so that a parameter grid can vary it."""

    spec: Param = Param(Params._dummy(), "spec", "the spec, as JSON", TypeConverters.toString)
    smoothing: Param = Param(Params._dummy(), "smoothing", "m: a number, or auto")

    def __init__(self, spec: Spec | None = None) -> None:
        super().__init__()
        if spec is not None:
            self.set(self.spec, spec.model_dump_json())

    def _fit(self, dataset: DataFrame) -> "OutfoldModel":
        if not self.isSet(self.spec):
            raise OutfoldError("the encoder has no spec. Build it as OutfoldEncoder(Spec(...)).")
        spec = Spec(**json.loads(self.getOrDefault(self.spec)))
        if self.isSet(self.smoothing):
            spec = spec.replace(smoothing=self.getOrDefault(self.smoothing))
        check_columns(dataset, spec, added=[])
        fitted = fit_frame(dataset, spec, None, workspace := Workspace.of(dataset.sparkSession, None))
        model = OutfoldModel(fitted.rates, (dataset, fitted.train))
        # A cross-validation fits many models and keeps one. Each frees its cached statistics as it goes.
        weakref.finalize(fitted.rates, workspace.release).atexit = False
        return model


class OutfoldModel(Model, MLReadable, MLWritable):
    """Serves the rates, except to the DataFrame that it was fitted on, which gets the leak-free values.

    `Pipeline.fit` passes that very DataFrame to `transform` to feed the later stages. A loaded model only serves.
    """

    def __init__(self, rates: RateTable, training: tuple[DataFrame, DataFrame] | None = None) -> None:
        super().__init__()
        self.rates, self._training = rates, training

    def _transform(self, dataset: DataFrame) -> DataFrame:
        if self._training:
            fitted_on, leak_free = self._training
            if same_frame(dataset, fitted_on):
                return leak_free
        return self.rates.apply(dataset)

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader:
        return _Reader()


class _Writer(MLWriter):
    def __init__(self, model: OutfoldModel) -> None:
        super().__init__()
        self.model = model

    def saveImpl(self, path: str) -> None:
        DefaultParamsWriter.saveMetadata(self.model, path, self.sparkSession)
        self.model.rates.save(f"{path}/rates")


class _Reader(MLReader):
    def load(self, path: str) -> Any:
        model = OutfoldModel(RateTable.load(self.sparkSession, f"{path}/rates"))
        return model._resetUid(DefaultParamsReader.loadMetadata(path, self.sparkSession)["uid"])
