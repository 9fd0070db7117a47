"""What to encode and how. Everything that can be refused without data is refused here."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, model_validator

from outfold.core import limits
from outfold.core.job_files import spec_keys
from outfold.core.settings import Settings
from outfold.spec.combinations import refuse_lack_of_id, refuse_unsound
from outfold.spec.features import Feature, Tier
from outfold.spec.schemes import AnyScheme, KFold
from outfold.spec.values import Label, Name, Names, Smoothing, as_name, one_or_many
from outfold.storage.yaml_files import read_yaml

Output = Literal["te", "n", "sum", "freq", "std", "centred", "logit", "woe"]
COUNTS = ("n", "freq")  # the outputs that are the same for every class


def _features(features: Any) -> Any:
    features = one_or_many(features)
    if not isinstance(features, list | tuple):
        return features
    limits.at_most(limits.FEATURES, len(features), "features", "Split them between jobs.")
    return [{"column": each} if isinstance(as_name(each), str) else each for each in features]


class Added(NamedTuple):
    """An added column: its name, and which output of which feature and class it holds."""

    name: str
    feature: str
    output: Output
    class_index: int


class Spec(Settings):
    """What to encode and how. It is checked as it is built, cannot be changed, and needs no Spark.

    Parameters
    ----------
    target : str
        The label column.
    task : {"binary", "regression", "multiclass"}
    features : list
        Each is a column's name, or a dict with `column` or `columns`, and optionally `name`, `parent` and `smoothing`.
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
    entity : str, optional
        A column whose distinct values, and not the rows, are counted.
    noise : float, default 0
        The standard deviation of jitter on the training rows' `te`.
    min_count : int, default 1
        A level with fewer visible rows counts as unseen.
    outputs : list of str, default ["te", "n"]
        Any of `te`, `n`, `sum`, `freq`, `std`, `centred`, `logit` and `woe`.

    Raises
    ------
    OutfoldError
        If a key is unknown, a value is wrong, or two settings cannot stand together.

    Examples
    --------
    >>> spec = outfold.Spec(target="fraud", task="binary", id="id", features=["shop", {"columns": ["shop", "part"]}])
    >>> [feature.name for feature in spec.features]
    ['shop', 'shop_part']
    """

    target: Name
    task: Literal["binary", "regression", "multiclass"]
    features: Annotated[tuple[Feature, ...], BeforeValidator(_features)]
    positive: Label | None = None
    classes: tuple[Label, ...] | None = Field(None, min_length=2, max_length=limits.CLASSES)
    id: Names = ()
    scheme: AnyScheme = KFold()
    smoothing: Smoothing | None = None
    prior: float | None = None
    weight: Name | None = None
    entity: Name | None = None
    noise: float = Field(0, ge=0)
    min_count: int = Field(1, ge=1)
    outputs: Annotated[tuple[Output, ...], BeforeValidator(one_or_many)] = ("te", "n")

    def __init__(self, /, **keys: Any) -> None:
        super().__init__(**keys)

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
        return Spec(**{**self.model_dump(), **changes})

    @model_validator(mode="after")
    def _sound(self) -> Spec:
        refuse_unsound(self)
        return self

    def _refuse_lack_of_id(self) -> None:
        refuse_lack_of_id(self)

    @property
    def tiers(self) -> list[Tier]:
        return [tier for feature in self.features for tier in feature.tiers]

    @property
    def groupings(self) -> list[tuple[str, ...]]:
        """The distinct sets of columns that rows are grouped by. Tiers of several features may share one."""
        return list(dict.fromkeys(tier.columns for tier in self.tiers))

    @property
    def level_columns(self) -> list[str]:
        return list(dict.fromkeys(column for feature in self.features for column in feature.path))

    @property
    def input_columns(self) -> dict[str, str]:
        """Every column that a fit reads, with the setting that names it."""
        named = {"target": self.target, "weight": self.weight, "entity": self.entity}
        named |= {f"scheme.{key}": column for key, column in self.scheme.columns.items()}
        settings = {column: key for key, column in named.items() if column}
        return dict.fromkeys(self.level_columns, "features") | dict.fromkeys(self.id, "id") | settings

    @property
    def unit(self) -> tuple[str, ...]:
        """The columns whose text is hashed into folds."""
        grouped = self.scheme.fold_rule.group or self.entity
        return (grouped,) if grouped else self.id

    @property
    def sequence(self) -> str | None:
        """The column that says which rows came earlier, if the scheme follows one."""
        return self.scheme.sequence

    def smoothing_of(self, feature: Feature) -> float | Literal["auto"]:
        """A feature's m: its own, or else the spec's, or else the scheme's default.

        Parameters
        ----------
        feature : Feature
            One of `features`.

        Returns
        -------
        float or "auto"

        Examples
        --------
        >>> spec.smoothing_of(spec.features[0])
        'auto'
        """
        for m in (feature.smoothing, self.smoothing):
            if m is not None:
                return m
        return 20.0 if self.sequence else "auto"

    @property
    def automatic(self) -> list[Feature]:
        return [feature for feature in self.features if self.smoothing_of(feature) == "auto"]

    def added(self, classes: Sequence[str] | None) -> list[Added]:
        """The encoded columns, in order.

        Parameters
        ----------
        classes : sequence of str or None
            A multiclass target's labels.

        Returns
        -------
        list of (name, feature, output, class_index)

        Examples
        --------
        >>> [column.name for column in spec.added(None)]
        ['shop_te', 'shop_n', 'shop_part_te', 'shop_part_n']
        """
        suffixes = [f"_{label}" for label in classes] if classes else [""]
        columns = []
        for feature in self.features:
            for output in self.outputs:
                for class_index, suffix in enumerate([""] if output in COUNTS else suffixes):
                    columns.append(Added(f"{feature.name}_{output}{suffix}", feature.name, output, class_index))
        return columns

    @property
    def markers(self) -> list[str]:
        """The columns that only the training table gains."""
        return self.scheme.markers

    def stored(self) -> dict[str, Any]:
        """The keys that differ from their defaults, so that a reader need not know the keys that are not in use.

        Returns
        -------
        dict
            Plain values, from which `Spec(**keys)` builds an equal spec.

        Examples
        --------
        >>> list(spec.stored())
        ['target', 'task', 'features', 'id', 'scheme']
        """
        keys = self.model_dump(mode="json", exclude_defaults=True)
        keys["scheme"] = {"kind": self.scheme.kind, **keys.get("scheme", {})}
        return keys
