"""outfold as a scikit-learn transformer. Only fitting needs an engine."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data
from xxhash import xxh64_hexdigest

import outfold
from outfold.core import keys
from outfold.core.errors import LeakWarning, OutfoldError, listed
from outfold.core.local_frames import LocalFrame
from outfold.serving.lookup import Lookup
from outfold.spec import Spec

__all__ = ["OutfoldEncoder"]

_TARGET, _WEIGHT, _ANY_FEATURE = "<y>", "<sample_weight>", "<any feature>"
_LEAKS = (
    "these are the rows that the encoder was fitted on, so each one's encoding holds its own label. "
    "Train on `fit_transform(X, y)` instead."
)


class _RefusalError(OutfoldError, ValueError):
    """scikit-learn's tools expect bad input to raise a ValueError."""


class OutfoldEncoder(TransformerMixin, BaseEstimator):
    """Target encoding whose `fit_transform` gives leak-free values, and whose `transform` gives the serving rates.

    The result holds the encoded columns alone. To keep others, use a `ColumnTransformer`.

    Parameters
    ----------
    task : {"binary", "regression", "multiclass"}
    features : list, optional
        As in `Spec`. By default it is every column that no other parameter names. An array's are `x0`, `x1`, ...
    positive : str, optional
        The positive label. By default it is the greater of the two, as in scikit-learn's classifiers.
    id : str or list of str, optional
        The columns that identify a row. By default a row's position decides its fold.
    outputs : list of str, default ("te", "freq")
        As in `Spec`. `freq` stands in for that default's `n`, which is larger in serving than in training.
    classes, scheme, smoothing, prior, weight, trials, entity, noise, min_count
        As in `Spec`.

    Attributes
    ----------
    lookup_ : Lookup
        The fitted rates. Its `spec` is the one that the parameters stood for.
    n_features_in_ : int
    feature_names_in_ : array of str

    Raises
    ------
    OutfoldError
        When fitted, for all that `outfold.fit` refuses. It is a ValueError too.

    Examples
    --------
    >>> import pandas as pd
    >>> from outfold.sklearn import OutfoldEncoder
    >>> X, y = pd.DataFrame({"shop": [*"aabb"], "part": [0, 1, 0, 1]}), [1, 1, 0, 1]
    >>> encoder = OutfoldEncoder(task="binary", scheme={"column": "part"}, smoothing=1, outputs="te")
    >>> encoder.fit_transform(X, y).ravel().tolist()
    [1.0, 0.75, 1.0, 0.25]
    """

    def __init__(
        self,
        task: str | None = None,
        features: Any = None,
        *,
        positive: Any = None,
        classes: Sequence[Any] | None = None,
        id: str | Sequence[str] | None = None,
        scheme: str | Mapping[str, Any] = "kfold",
        smoothing: float | str | None = None,
        prior: float | None = None,
        weight: str | None = None,
        trials: str | None = None,
        entity: str | None = None,
        noise: float = 0,
        min_count: int = 1,
        outputs: str | Sequence[str] = ("te", "freq"),
    ) -> None:
        self.task, self.features, self.positive, self.classes = task, features, positive, classes
        self.id, self.scheme, self.weight, self.entity = id, scheme, weight, entity
        self.smoothing, self.prior, self.noise, self.min_count = smoothing, prior, noise, min_count
        self.outputs, self.trials = outputs, trials

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "OutfoldEncoder":
        """Fit the serving rates alone. To train a model on these rows, call `fit_transform`.

        Parameters
        ----------
        X : frame or array
        y : array
            The labels, in the order of the rows. A missing one counts for nobody.
        sample_weight : array, optional

        Returns
        -------
        OutfoldEncoder

        Examples
        --------
        >>> encoder.fit(X, y).lookup_.encode({"shop": "new"})
        {'shop_te': 0.75}
        """
        frame = self._frame(X, reset=True)
        self._fit(frame, y, sample_weight).close()
        self._fitted_rows: tuple[int, str] | None = (len(frame), _digest(frame))
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and encode each row from the labels that the scheme lets it see.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        array
            A column for each of `get_feature_names_out()`.

        Examples
        --------
        >>> encoder.fit_transform(X, y).shape
        (4, 1)
        """
        with self._fit(self._frame(X, reset=True), y, sample_weight) as fitted:
            self._fitted_rows = None  # a pipeline may rightly predict its training rows
            return self._matrix(fitted.train)

    def transform(self, X: Any) -> np.ndarray:
        """Encode new rows. After a bare `fit`, it warns with `LeakWarning` if they are the rows of that fit.

        Parameters
        ----------
        X : frame or array
            With the columns of the fit.

        Returns
        -------
        array
            A column for each of `get_feature_names_out()`.

        Examples
        --------
        >>> encoder.transform(pd.DataFrame({"shop": ["new"], "part": [0]})).tolist()
        [[0.75]]
        """
        check_is_fitted(self, "lookup_")
        frame = self._frame(X, reset=False)
        if self._fitted_rows and len(frame) == self._fitted_rows[0] and _digest(frame) == self._fitted_rows[1]:
            warnings.warn(_LEAKS, LeakWarning, stacklevel=3)
        return self._matrix(self.lookup_.apply(self._table(frame, self.lookup_.spec.level_columns)))

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """The names of the encoded columns.

        Parameters
        ----------
        input_features : list of str, optional
            The names of the input's columns. After a fit on an array, they replace `x0`, `x1`, ...

        Returns
        -------
        array of str

        Examples
        --------
        >>> encoder.get_feature_names_out().tolist()
        ['shop_te']
        """
        check_is_fitted(self, "lookup_")
        names = self._columns if input_features is None else [*input_features]
        if hasattr(self, "feature_names_in_") and names != self._columns:
            raise ValueError("input_features is not equal to feature_names_in_")
        if len(names) != self.n_features_in_:
            raise ValueError(f"input_features should have length equal to number of features ({self.n_features_in_})")
        renamed = dict(zip(self._columns, names, strict=True))
        added = [renamed.get(feature, feature) + name.removeprefix(feature) for name, feature in self._added.items()]
        return np.asarray(added, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags

    def _fit(self, frame: LocalFrame, y: Any, sample_weight: Any) -> "outfold.Fitted":
        if y is None:
            raise _RefusalError("OutfoldEncoder requires y to be passed, but the target y is None.")
        per_row = {_TARGET: y} if sample_weight is None else {_TARGET: y, _WEIGHT: sample_weight}
        per_row = {name: _vector(values) for name, values in per_row.items()}
        check_consistent_length(range(len(frame)), *per_row.values())
        self._columns = frame.names
        try:
            spec = self._spec(per_row)
            table = self._table(frame, [name for name in frame.names if name in spec.input_columns])
            for name, values in per_row.items():
                table = table.append_column(name, values)
            fitted = outfold.fit(table, spec)
            self.lookup_: Lookup = fitted.rates.lookup()
        except OutfoldError as error:
            raise _RefusalError(str(error)) from None
        header = fitted.rates._header
        self._added = {
            each.name: header.strand_of(each.feature).spec.place.in_spec(each.feature) for each in header.added
        }
        return fitted

    def _spec(self, per_row: Mapping[str, pa.Array]) -> Spec:
        settings = {key: value for key, value in self.get_params(deep=False).items() if value is not None}
        if _WEIGHT in per_row:
            if self.weight:
                raise OutfoldError("both `weight` and `sample_weight` give the rows' weights. Keep one.")
            if not np.any(per_row[_WEIGHT]):
                raise OutfoldError("every sample weight is zero, so there is nothing to learn from.")
            settings["weight"] = _WEIGHT
        if self.task == "binary" and self.positive is None and not self.trials:
            settings["positive"] = _positive_label(per_row[_TARGET])
        if self.features is None:
            named = Spec(target=_TARGET, features=_ANY_FEATURE, **settings).input_columns
            settings["features"] = [name for name in self._columns if name not in named]
        spec = Spec(target=_TARGET, **settings)
        if missing := [name for name in spec.input_columns if name not in (*self._columns, *per_row)]:
            raise OutfoldError(f"X lacks {listed(missing)}. Its columns are {listed(self._columns)}.")
        return spec

    def _frame(self, X: Any, reset: bool) -> LocalFrame:
        frame = LocalFrame.of(X)
        if frame is None:
            # NumPy would turn the numbers in a list into text, if there were text beside them.
            X = check_array(X, dtype=object if isinstance(X, list) else None, ensure_all_finite=False)
            frame = LocalFrame.of(pd.DataFrame(X).add_prefix("x"))
        validate_data(self, X, reset=reset, skip_check_array=True)
        assert frame is not None
        return frame

    def _table(self, frame: LocalFrame, wanted: Sequence[str]) -> pa.Table:
        """By position, as scikit-learn does: an array may stand in for the frame of the fit."""
        name_in_frame = dict(zip(self._columns, frame.names, strict=True))
        return pa.table({name: frame.column(name_in_frame[name]) for name in wanted})

    def _matrix(self, encoded: pa.Table) -> np.ndarray:
        return np.column_stack([encoded[name].to_numpy() for name in self._added])


def _vector(values: Any) -> pa.Array:
    as_objects = np.asarray(values, dtype=object) if isinstance(values, list) else np.asarray(values)
    return pa.array(column_or_1d(as_objects, warn=True), from_pandas=True)


def _positive_label(y: pa.Array) -> Any:
    """None where the labels say it themselves, or are not two."""
    labels = sorted(y.drop_null().unique().to_pylist())
    return keys.text(labels[1]) if len(labels) == 2 and labels != [0, 1] else None


def _digest(frame: LocalFrame) -> str:
    columns = [frame.column(name).to_pandas().astype(str) for name in frame.names]
    return xxh64_hexdigest(pd.util.hash_pandas_object(pd.concat(columns, axis=1), index=False).to_numpy())
