"""What to encode and how. Everything that can be refused without data is refused here."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, model_validator

from outfold.core import limits
from outfold.core.errors import OutfoldError
from outfold.core.job_files import spec_keys
from outfold.core.settings import Keys, before
from outfold.spec import combinations, lists, summaries
from outfold.spec.copies import CheckedCopies
from outfold.spec.features import Feature
from outfold.spec.plan import Plan
from outfold.spec.schemes import AnyScheme, KFold
from outfold.spec.targets import Targets, Task
from outfold.spec.values import Label, Name, Names, Outputs, Smoothing, listed_settings
from outfold.storage.yaml_files import read_yaml

_features = partial(listed_settings, "column", "features", limits.FEATURES)


class Spec(CheckedCopies):
    """What to encode and how. It is checked as it is built, cannot be changed, and needs no Spark.

    It prints as YAML, which `from_yaml` reads.

    Parameters
    ----------
    target : str
        The label column. A spec whose outputs read no label needs none.
    task : {"binary", "regression", "multiclass"}
    features : list
        Each is a column's name, or a dict with `column` or `columns`, and optionally `name`, `parent`, `smoothing`,
        `bins`, `normalize`, `window`, `half_life`, `outputs`, `values`, and for a list `split` and `pool`.
    targets : list, optional
        Several targets in place of `target`. Each is a column's name, or a dict with `target`, and optionally `name`,
        `task`, `positive`, `classes`, `prior`, `trials`, `delay`, `label_time`, `provisional` and
        `absent_until_label_time`.
    positive : str, optional
        The positive label, if a binary target is not 0 and 1 or boolean.
    classes : list, optional
        A multiclass target's labels, by default those that are found.
    id : str or list of str, optional
        The columns that identify a row. They are needed wherever rows are hashed into folds, except in a pandas,
        Polars or Arrow frame, where a row's position can stand in.
    scheme : dict, optional
        Which labels a training row sees, by default those of the other four of five folds. See docs/schemes.md.
    smoothing : float or "auto", optional
        How many rows the prior counts for. By default it is `auto`, or 20 where the rows have a time or an order.
    prior : float, optional
        A fixed number in place of the estimated prior.
    weight : str, optional
        A column of row weights.
    trials : str, optional
        A column that counts each row's trials, of which a binary target then counts the successes.
    entity : str, optional
        A column whose distinct values, and not the rows, are counted.
    noise : float, default 0
        The standard deviation of jitter on the training rows' `te`.
    min_count : int, default 1
        A level with fewer visible rows counts as unseen.
    outputs : list of str, default ["te", "freq"]
        Any of `te`, `n`, `sum`, `freq`, `std`, `centred`, `logit` and `woe`, and under `as_of` also `count`,
        `pending`, `since_first`, `since_last`, `last` and `last_K`.
    prefix : str, optional
        Put before the name of every added column, so that one fit can follow another.

    Raises
    ------
    OutfoldError
        If a key is unknown, a value is wrong, or two settings cannot stand together.

    Examples
    --------
    >>> spec = outfold.Spec(target="fraud", task="binary", id="id", features=["shop", {"columns": ["shop", "part"]}])
    >>> spec
    target: fraud
    task: binary
    id: id
    features:
      - shop
      - {columns: [shop, part]}
    """

    target: Name = ""  # empty with `targets`, or with no target at all
    task: Task | None = None
    features: Annotated[tuple[Feature, ...], before(_features)]
    targets: Targets = ()
    positive: Label | None = None
    classes: tuple[Label, ...] | None = Field(None, min_length=2, max_length=limits.CLASSES)
    id: Names = ()
    scheme: AnyScheme = KFold()
    smoothing: Smoothing | None = None
    prior: float | None = None
    weight: Name | None = None
    trials: Name | None = None
    entity: Name | None = None
    noise: float = Field(0, ge=0)
    min_count: int = Field(1, ge=1)
    outputs: Outputs = ("te", "freq")
    prefix: Name | None = None

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except OutfoldError as refusal:
            lines = [*str(refusal).splitlines(), *combinations.lacking(keys)]
            raise OutfoldError("\n".join(dict.fromkeys(lines))) from None

    def __repr__(self) -> str:
        return summaries.as_text(self)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return summaries.as_html(self)

    @classmethod
    def from_yaml(cls, path: str | Path) -> Spec:
        """Read a spec file, or the spec in a job file.

        Parameters
        ----------
        path : str or path
            A path or a URI.

        Returns
        -------
        Spec

        Raises
        ------
        OutfoldError
            If the file cannot be read, or holds no sound spec.

        Examples
        --------
        >>> with open("job.yml", "w") as file:
        ...     print("{input: payments.csv, target: fraud, task: binary, id: id, features: [shop]}", file=file)
        >>> outfold.Spec.from_yaml("job.yml").target
        'fraud'
        """
        return cls(**spec_keys(read_yaml(path)))

    def replace(self, **changes: Any) -> Spec:
        """A copy with some keys changed, checked like a new spec.

        Parameters
        ----------
        **changes
            The keys to change.

        Returns
        -------
        Spec

        Examples
        --------
        >>> spec.replace(smoothing=10).smoothing
        10.0
        """
        return super().replace(**changes)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A pickle is built anew from its keys, since an earlier release's lacks those that were added later."""
        keys = dict(state["__dict__"])
        keys["features"] = [_as_keys(feature) for feature in keys["features"]]
        keys["targets"] = [target.model_dump() for target in keys.get("targets", ())]
        keys["scheme"] = vars(keys["scheme"])
        super().__setstate__(Spec(**keys).__getstate__())

    @model_validator(mode="before")
    @classmethod
    def _no_empty_target(cls, keys: Any) -> Any:
        if isinstance(keys, Mapping) and not keys.get("target"):
            keys = dict(keys)
            keys.pop("target", None)
            if not (keys.get("targets") or keys.get("task")) and combinations.mentions(keys, "values"):
                keys.setdefault("outputs", ())  # since the usual ones read a label
        return keys

    @model_validator(mode="after")
    def _sound(self) -> Spec:
        combinations.refuse_unsound(self)
        return self

    def stored(self) -> dict[str, Any]:
        """Every key, so that a default which changes later cannot change what a stored spec means.

        Returns
        -------
        dict
            Plain values, from which `Spec(**keys)` builds an equal spec.

        Examples
        --------
        >>> spec.stored()["outputs"]
        ['te', 'freq']
        """
        return self.model_dump(mode="json")


def _as_keys(feature: Feature) -> Keys:
    return {key: dict(value) if key in ("bins", "split", "values") else value for key, value in vars(feature).items()}


def with_arrays(spec: Spec, arrays: Collection[str]) -> Spec:
    """The spec as it applies to a frame in which these columns hold lists: it says so in its features' `split`."""
    features, split_columns = [], Plan.of(spec).lists
    for feature in spec.features:
        unsaid = [column for column in feature.path if column in arrays and column not in split_columns]
        if unsaid:
            feature = feature.replace(split=dict(feature.split) | dict.fromkeys(unsaid, lists.ARRAY))
        elif feature.pool and split_columns.keys().isdisjoint(feature.path):
            raise OutfoldError(
                f"feature {feature.name!r} has a `pool`, and no column of it holds lists. "
                "Set `split` to cut a text into items, or drop `pool`."
            )
        features.append(feature)
    return spec if tuple(features) == spec.features else spec.replace(features=features)
