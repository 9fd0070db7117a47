"""outfold as a scikit-learn transformer. It needs no engine."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
from narwhals.dependencies import is_polars_lazyframe
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

import outfold
from outfold.checks.signals import Signals
from outfold.core import keys
from outfold.core.arrays import as_array
from outfold.core.errors import OutfoldError, listed
from outfold.core.local_frames import LocalFrame
from outfold.local.raw_tables import RawColumn, draw_rows, raw_columns, read_numbers
from outfold.serving.local_copies import LocalTraining
from outfold.serving.lookup import Lookup
from outfold.spec import Spec
from outfold.spec.plan import OutputColumn, Plan
from outfold.suggesting.roles import feature_of, free_prefix, guess_task, role_of

__all__ = ["OutfoldEncoder"]

_TARGET, _WEIGHT, _GROUPS, _ANY_FEATURE = "<y>", "<sample_weight>", "<groups>", "<any feature>"
_PICKLE_FORMAT = 3


class _RefusalError(OutfoldError, ValueError):
    """scikit-learn's tools expect bad input to raise a ValueError."""


class OutfoldEncoder(TransformerMixin, BaseEstimator):
    """Target encoding that gives the training rows their leak-free values, and new rows the serving rates.

    With no `features`, it takes a raw table as `outfold.suggest` does: it encodes codes and lists, passes quantities
    through, and leaves out times and unique ids. With `features`, the result holds the encoded columns alone.

    Parameters
    ----------
    task : {"binary", "regression", "multiclass"}, optional
        By default it follows from y, unless that holds more than two whole numbers.
    features : list, optional
        As in `Spec`. An array's columns are `x0`, `x1`, ...
    bins : dict, optional
        With no `features`: the numeric columns to encode by bins, each with a count of bins or their edges.
    search : bool or int, default False
        Add the features that `outfold.tune` finds with this option, and choose each m. It reads the quantities that
        pass through, or with `features` every other numeric column of X.
    positive : str, optional
        The positive label. By default it is the greater of the two, as in scikit-learn's classifiers.
    id : str or list of str, optional
        The columns that identify a row. By default a row's position decides its fold.
    classes, scheme, smoothing, prior, weight, trials, entity, noise, min_count, outputs
        As in `Spec`.

    Attributes
    ----------
    lookup_ : Lookup or None
        The fitted rates, if any column is encoded. Its `spec` is the one that the parameters stood for.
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

    # Where metadata is routed, the groups that a search gets reach the encoder too, as they reach GroupKFold.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self,
        task: str | None = None,
        features: Any = None,
        *,
        bins: Mapping[str, Any] | None = None,
        search: bool | int = False,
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
        self.outputs, self.trials, self.bins, self.search = outputs, trials, bins, search

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> "OutfoldEncoder":
        """Fit the serving rates, and remember each row's leak-free values for `transform`.

        Parameters
        ----------
        X : frame or array
        y : array
            The labels, in the order of the rows. A missing one counts for nobody.
        sample_weight : array, optional
        groups : array, optional
            The rows of one group share a fold, so none sees a label of its own group.

        Returns
        -------
        OutfoldEncoder

        Examples
        --------
        >>> encoder.fit(X, y).lookup_.encode({"shop": "new"})
        {'shop_te': 0.75}
        """
        self.fit_transform(X, y, sample_weight, groups)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> np.ndarray:
        """Fit, and encode each row from the labels that the scheme lets it see.

        Parameters
        ----------
        X, y, sample_weight, groups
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
        frame = self._frame(X, reset=True)
        if y is None:
            raise _RefusalError("OutfoldEncoder requires y to be passed, but the target y is None.")
        given = {_TARGET: y, _WEIGHT: sample_weight, _GROUPS: groups}
        per_row = {name: _vector(values) for name, values in given.items() if values is not None}
        check_consistent_length(range(len(frame)), *per_row.values())
        self._columns, self._added = frame.names, {}
        self._passed: dict[str, str | None] = {}  # each with its decimal mark, if it is written as text
        self.__dict__.pop("lookup_", None)  # so that a refused fit leaves nothing to serve
        with _as_value_errors():
            spec = self._spec(frame, per_row)
            if spec is None:
                self.lookup_: Lookup | None = None
                return self._with_passed(frame)
            if self.search:
                spec = self._searched(frame, spec, per_row)
            fitted = outfold.fit(_table(frame, Plan.of(spec).input_columns, per_row), spec)
            self.lookup_, added = fitted.rates.lookup(), fitted.rates.header.columns
            self._added = {column.name: column.aggregate.feature.name for column in added}
            self._blanks = _blanks(added, spec)
            leak_free = self._matrix(fitted.train)
            self._training: LocalTraining | None = LocalTraining(frame, self.lookup_.spec, leak_free)
            return self._with_passed(frame, leak_free)

    def transform(self, X: Any) -> np.ndarray:
        """Give new rows the serving rates, and the rows of the fit their leak-free values.

        Parameters
        ----------
        X : frame or array
            With the columns of the fit. A frame needs only those of the features.

        Returns
        -------
        array
            A column for each of `get_feature_names_out()`.

        Raises
        ------
        OutfoldError
            If these are training rows, and those that are alike cannot be told apart.

        Examples
        --------
        >>> encoder.transform(pd.DataFrame({"shop": ["new"]})).tolist()
        [[0.75]]
        >>> encoder.transform(X).ravel().tolist()
        [1.0, 0.75, 1.0, 0.25]
        """
        check_is_fitted(self, "lookup_")
        frame = self._frame(X, reset=False)
        with _as_value_errors():
            if self.lookup_ is None:
                return self._with_passed(frame)
            levels = pa.table({name: frame.column(name) for name in self._level_columns})
            served = self._matrix(self.lookup_.apply(levels, allow_leakage=True))  # training rows are restored next
            encoded = self._training.restore(frame, served) if self._training else served
            return self._with_passed(frame, encoded)

    def forget_training_rows(self) -> "OutfoldEncoder":
        """Keep the serving rates alone, so that a pickle does not grow with the training rows.

        From then on `transform` takes every row as new, so score no training row with it.

        Returns
        -------
        OutfoldEncoder

        Examples
        --------
        >>> encoder.forget_training_rows().transform(pd.DataFrame({"shop": ["new"]})).tolist()
        [[0.75]]
        """
        self._training = None
        return self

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
        names = self._columns
        if input_features is not None:
            names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # which checks them
        renamed = dict(zip(self._columns, names, strict=True))
        added, passed = [], [renamed[name] for name in self._passed]
        for name, feature in self._added.items():
            output = renamed.get(feature, feature) + name.removeprefix(self._prefix + feature)
            while output in passed or output in added:
                output += "_"
            added.append(output)
        return np.asarray([*added, *passed], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"format": _PICKLE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {"bins": None, "search": False, "_prefix": "", "_passed": [], **state}
        if isinstance(state["_passed"], list):  # of the names alone, with no decimal mark
            state["_passed"] = dict.fromkeys(state["_passed"])
        if state.pop("format", None) is None:
            # Format 2 has no training rows and serves NaN for no label, and its `as_of` may lack `refresh`.
            state.pop("_fitted_rows", None)
            state |= {"_training": None, "_blanks": math.nan}
            scheme = state["scheme"]
            if isinstance(scheme, Mapping) and scheme.get("kind") == "as_of" and not scheme.get("refresh"):
                state["scheme"] = {**scheme, "refresh": "0s"}
        super().__setstate__(state)

    def _spec(self, frame: LocalFrame, per_row: Mapping[str, pd.Series]) -> Spec | None:
        """None if there is nothing to encode."""
        settings = {key: value for key, value in self.get_params(deep=False).items() if value is not None}
        del settings["search"]
        if settings.pop("bins", None) and self.features is not None:
            raise OutfoldError("`bins` is for a table with no `features`. Give each of those features its own `bins`.")
        label = RawColumn(_TARGET, as_array(per_row[_TARGET]), draw_rows(frame))
        settings["task"] = self.task or self._find_task(label)
        if _WEIGHT in per_row:
            if self.weight:
                raise OutfoldError("both `weight` and `sample_weight` give the rows' weights. Keep one.")
            if not per_row[_WEIGHT].any():
                raise OutfoldError("every sample weight is zero, so there is nothing to learn from.")
            settings["weight"] = _WEIGHT
        if settings["task"] == "binary" and self.positive is None and not self.trials:
            settings["positive"] = _positive_label(per_row[_TARGET])
        if self.features is None:
            named = Plan.of(Spec(target=_TARGET, features=_ANY_FEATURE, **settings)).input_columns
            signals = Signals(label, is_regression=settings["task"] == "regression")
            settings["features"] = self._choose_features(frame, named, signals)
            if not settings["features"]:
                return None
        spec = Spec(target=_TARGET, **settings)
        if _GROUPS in per_row:
            spec = _grouped(spec)
        used = Plan.of(spec).input_columns
        if missing := [name for name in used if name not in (*self._columns, *per_row)]:
            raise OutfoldError(f"X lacks {listed(missing)}. Its columns are {listed(self._columns)}.")
        # A feature may be called `fold`, or like another's output. The prefix shows only in `lookup_`.
        prefix = free_prefix(spec, used)
        self._prefix = f"{prefix}_" if prefix else ""
        return spec.replace(prefix=prefix)

    def _searched(self, frame: LocalFrame, spec: Spec, per_row: Mapping[str, pd.Series]) -> Spec:
        numeric = self._passed if self.features is None else frame.names
        table = _table(frame, [*Plan.of(spec).input_columns, *numeric], per_row)
        unused = [name for name in table.column_names if name not in numeric]
        grid = None if spec.smoothing in (None, "auto") else [float(spec.smoothing)]
        return outfold.tune(table, spec, grid=grid, search=self.search, ignore=unused).spec or spec

    def _find_task(self, label: RawColumn) -> str:
        if self.trials or self.positive is not None:
            return "binary"
        if self.classes:
            return "multiclass"
        if label.kind == "whole" and len(label.distinct) > 2:
            raise OutfoldError(
                f"y holds {len(label.distinct):,} whole numbers, which may be classes or a quantity. "
                "Set `task` to 'multiclass' or 'regression'."
            )
        return guess_task(label)

    def _choose_features(self, frame: LocalFrame, named: Collection[str], signals: Signals) -> list[Any]:
        """Among the columns that no parameter has `named`. It also notes which of them pass through."""
        bins = {str(name): binning for name, binning in (self.bins or {}).items()}
        features: list[Any] = []
        reasons = ""
        for name, column in raw_columns(frame, [name for name in frame.names if name not in (*named, *bins)]).items():
            use, reason = role_of(column, signals)
            reasons += f"\n  {name}: {reason}"
            if use == "encoded":
                features.append(feature_of(column))
            elif use == "passed":
                self._passed[name] = column.decimal_mark
        features += [{"column": name, "bins": binning} for name, binning in bins.items()]
        if not (features or self._passed):
            raise OutfoldError(f"X has no column to encode or to pass through. Name one in `features`.{reasons}")
        return features

    @property
    def _level_columns(self) -> list[str]:
        return Plan.of(self.lookup_.spec).level_columns if self.lookup_ else []

    def _with_passed(self, frame: LocalFrame, *encoded: np.ndarray) -> np.ndarray:
        passed = [read_numbers(name, frame.column(name), mark) for name, mark in self._passed.items()]
        return np.column_stack([*encoded, *passed])

    def _frame(self, X: Any, reset: bool) -> LocalFrame:
        """By position, as scikit-learn does, unless a frame to serve only lacks columns that serving does not read."""
        if is_polars_lazyframe(X):  # whose columns scikit-learn cannot count
            X = X.collect()
        frame = LocalFrame.of(X)
        if frame is None:
            # NumPy would turn the numbers in a list into text, if there were text beside them.
            X = check_array(X, dtype=object if isinstance(X, list) else None, ensure_all_finite=False)
            frame = LocalFrame.demand(pd.DataFrame(X).add_prefix("x"))
        elif not reset and hasattr(self, "feature_names_in_"):
            needed = {*self._level_columns, *self._passed}
            if needed <= {*frame.names} < {*self._columns}:
                return frame
        validate_data(self, X, reset=reset, skip_check_array=True)
        return frame if reset else frame.renamed(self._columns)

    def _matrix(self, encoded: pa.Table) -> np.ndarray:
        matrix = np.column_stack([encoded[name].to_numpy() for name in self._added])
        return np.where(np.isnan(matrix), self._blanks, matrix)


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except OutfoldError as error:
        raise _RefusalError(str(error)) from None


def _vector(values: Any) -> pd.Series:
    return pd.Series(column_or_1d(np.asarray(values, object if isinstance(values, list) else None), warn=True))


def _table(frame: LocalFrame, used: Collection[str], per_row: Mapping[str, pd.Series]) -> pa.Table:
    """Unused columns show the fit which rows are copies. They get names that no added column can have."""
    columns = {name: as_array(values) for name, values in per_row.items()}
    for name in frame.names:
        if name in used:
            columns[name] = frame.column(name)
        else:
            with suppress(OutfoldError):
                columns[f"<unused {name}>"] = frame.column(name)
    # A ColumnTransformer passes the features alone, and then only the index shows what was oversampled.
    if {*frame.names} <= {*used} and frame.index is not None and frame.index.has_duplicates:
        columns["<index>"] = pa.array(pd.factorize(frame.index)[0])
    return pa.table(columns)


def _positive_label(y: pd.Series) -> str | None:
    """None where the labels say it themselves, or are not two."""
    labels = y.dropna().unique().tolist()
    if len(labels) != 2 or {*labels} == {0, 1}:
        return None
    try:
        return keys.text(max(labels))
    except TypeError:  # of mixed types, which count as their text
        return max(str(keys.text(label)) for label in labels)


def _grouped(spec: Spec) -> Spec:
    scheme = spec.scheme
    if scheme.kind != "kfold":
        raise OutfoldError(f"`groups` keeps rows in one fold, and `{scheme.kind}` has no folds. Leave it out.")
    if scheme.columns:
        raise OutfoldError(f"both `groups` and the scheme's {listed(scheme.columns)} decide the folds. Keep one.")
    return spec.replace(scheme=scheme.model_dump() | {"group": _GROUPS})


def _blanks(added: Sequence[OutputColumn], spec: Spec) -> list[float]:
    """For each column, what a row gets that may see no label at all: even odds, or else 0. No earlier row is -1."""
    blanks = dict.fromkeys(["since_first", "since_last"], -1.0)
    if spec.task != "regression":
        share = 1 / max(2, 1 + max(column.class_index for column in added))
        blanks |= {"te": share, "logit": math.log(share / (1 - share)), "std": math.sqrt(share * (1 - share))}
        blanks |= {column.output: share for column in added if column.output.startswith("last")}
    return [blanks.get(column.output, 0.0) for column in added]
