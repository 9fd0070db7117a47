"""What to encode and how. Everything that can be refused without data is refused here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from outfold.core import limits
from outfold.core.job_files import spec_keys
from outfold.spec import combinations
from outfold.spec.binning import Binning
from outfold.spec.copies import CheckedCopies
from outfold.spec.features import Feature, Tier
from outfold.spec.horizons import Horizon
from outfold.spec.schemes import AnyScheme, KFold
from outfold.spec.strands import Place, has_strands, split
from outfold.spec.targets import Targets, Task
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


class Spec(CheckedCopies):
    """What to encode and how. It is checked as it is built, cannot be changed, and needs no Spark.

    Parameters
    ----------
    target : str
        The label column.
    task : {"binary", "regression", "multiclass"}
    features : list
        Each is a column's name, or a dict with `column` or `columns`, and optionally `name`, `parent`, `smoothing`,
        `bins`, `window` and `half_life`.
    targets : list, optional
        Several targets in place of `target`. Each is a column's name, or a dict with `target`, and optionally `name`,
        `task`, `positive`, `classes`, `prior`, `trials`, `delay`, `label_time` and `provisional`.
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
        Any of `te`, `n`, `sum`, `freq`, `std`, `centred`, `logit` and `woe`.
    prefix : str, optional
        Put before the name of every added column, so that one fit can follow another.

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

    target: Name = ""  # with `targets`, only the strands have a target and a task
    task: Task | None = None
    features: Annotated[tuple[Feature, ...], BeforeValidator(_features)]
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
    outputs: Annotated[tuple[Output, ...], BeforeValidator(one_or_many)] = ("te", "freq")
    prefix: Name | None = None

    _place: Place = PrivateAttr(Place())
    _strands: tuple[Spec, ...] = PrivateAttr(())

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
        return super().replace(**changes)._placed(self._place)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A pickle is built anew from its keys, since an earlier release's lacks those that were added later."""
        keys = dict(state["__dict__"])
        keys["features"] = [vars(each) | {"bins": dict(getattr(each, "bins", ()))} for each in keys["features"]]
        keys["targets"] = [target.model_dump() for target in keys.get("targets", ())]
        keys["scheme"] = vars(keys["scheme"])
        place = (state["__pydantic_private__"] or {}).get("_place", Place())
        super().__setstate__(Spec(**keys)._placed(place).__getstate__())

    @model_validator(mode="before")
    @classmethod
    def _no_empty_target(cls, keys: Any) -> Any:
        if isinstance(keys, Mapping) and keys.get("targets") and not keys.get("target"):
            return {key: value for key, value in keys.items() if key != "target"}
        return keys

    @model_validator(mode="after")
    def _sound(self) -> Spec:
        if has_strands(self):
            combinations.refuse_unsound_split(self)
            self._strands = self._strands or self._split(self.scheme.horizons)
        else:
            combinations.refuse_unsound(self)
        combinations.refuse_unsound_strands(self)
        return self

    def _split(self, horizons: Sequence[Horizon]) -> tuple[Spec, ...]:
        """The strands that the spec would have if these were its scheme's horizons."""
        return tuple(Spec(**keys)._placed(place) for keys, place in split(self, horizons))

    def _placed(self, place: Place) -> Spec:
        self._place = place
        return self

    def _refuse_lack_of_id(self) -> None:
        combinations.refuse_lack_of_id(self)

    @property
    def strands(self) -> tuple[Spec, ...]:
        """A spec for each target and horizon. Most specs are their own only strand."""
        return self._strands or (self,)

    @property
    def is_split(self) -> bool:
        """Whether its strands are other specs than itself."""
        return bool(self._strands)

    @property
    def by_target(self) -> dict[str, Spec]:
        """For each target's name, its strand with the longest memory."""
        found = dict.fromkeys((strand.place.target for strand in self.strands), self)
        for strand in sorted(self.strands, key=lambda strand: strand.horizon.memory):
            found[strand.place.target] = strand
        return found

    @property
    def place(self) -> Place:
        return self._place

    @property
    def horizon(self) -> Horizon:
        """Of a strand."""
        (horizon,) = self.scheme.horizons
        return horizon

    @property
    def label_columns(self) -> list[str]:
        """Each target, and then its label time if it has one."""
        named = [(each.target, each.scheme.columns.get("label_time")) for each in self.strands]
        return list(dict.fromkeys(name for pair in named for name in pair if name))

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
    def bins(self) -> dict[str, Binning]:
        """By column. Bins that one feature gives a column hold wherever the spec uses it as a level."""
        return {column: binning for feature in self.features for column, binning in feature.bins}

    @property
    def input_columns(self) -> dict[str, str]:
        """Every column that a fit reads, with the setting that names it."""
        settings: dict[str, str] = {}
        for strand in self.strands:
            named = {"target": strand.target, "weight": strand.weight, "trials": strand.trials, "entity": strand.entity}
            named |= {f"scheme.{key}": column for key, column in strand.scheme.columns.items()}
            settings |= {column: key for key, column in named.items() if column}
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
        ['shop_te', 'shop_freq', 'shop_part_te', 'shop_part_freq']
        """
        columns = []
        if self.is_split:
            for strand in self.strands:
                columns += strand.added(strand.classes or (classes if strand.task == "multiclass" else None))
            return columns
        horizon, by_class = self.place.suffix, [f"_{label}" for label in classes] if classes else [""]
        for feature in self.features:
            stem = self._prefixed(feature.name.removesuffix(horizon))
            for output in self.outputs:
                for class_index, label in enumerate([""] if output in COUNTS else by_class):
                    columns.append(Added(f"{stem}_{output}{horizon}{label}", feature.name, output, class_index))
        return columns

    @property
    def markers(self) -> list[str]:
        """The columns that only the training table gains."""
        if self.is_split:
            return list(dict.fromkeys(marker for strand in self.strands for marker in strand.markers))
        of_target = f"{self.place.target}_" if self.place.target and self.scheme.has_cut else ""
        return [self._prefixed(of_target + marker) for marker in self.scheme.markers]

    def _prefixed(self, name: str) -> str:
        if self.prefix is None:
            return name
        return f"{self.prefix}_{name}" if self.prefix[-1].isalnum() else self.prefix + name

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
