"""Strands: a spec with several targets or horizons, as plain specs of one target and one horizon each.

A strand's features are named after its target and horizon, such as `merchant_fraud_7d`, so that no two strands share
a name. The strands share the passes over the rows, and apart from that each is encoded as if it stood alone.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from outfold.spec.features import Feature
from outfold.spec.horizons import Horizon, next_longer
from outfold.spec.targets import OF_SCHEME, OF_SPEC, TargetSettings

if TYPE_CHECKING:
    from outfold.spec.model import Spec


class Place(NamedTuple):
    """Where a strand stands in its spec. The default is that of a spec which stands alone."""

    target: str = ""  # the name of its target, among several
    suffix: str = ""  # such as `_7d`, among several horizons
    longer: str | None = None  # the suffix of the strand that it shrinks toward
    has_late_labels: bool = False  # whether any target of the spec has a label time

    @property
    def ending(self) -> str:
        """Of its features' names."""
        return f"_{self.target}{self.suffix}" if self.target else self.suffix

    def in_spec(self, feature: str) -> str:
        """The name that one of its features has in the whole spec."""
        return feature.removesuffix(self.ending)

    def in_longer(self, feature: str) -> str:
        """The name that one of its features has in the strand that it shrinks toward."""
        return f"{feature.removesuffix(self.suffix)}{self.longer}"


def has_strands(spec: Spec) -> bool:
    is_listed = any(isinstance(getattr(spec.scheme, key, None), tuple) for key in ("window", "half_life"))
    return bool(spec.targets) or is_listed or any(feature.horizons for feature in spec.features)


def split(spec: Spec, horizons: Sequence[Horizon]) -> Iterator[tuple[dict[str, Any], Place]]:
    """The keys and the place of each strand. The `horizons` are for the features that have none of their own."""
    by_horizons: dict[tuple[Horizon, ...], list[Feature]] = {}
    for feature in spec.features:
        by_horizons.setdefault(tuple(feature.horizons or horizons), []).append(feature)
    has_late_labels = any(getattr(each, "label_time", None) for each in (spec.scheme, *spec.targets))

    for target in spec.targets or [None]:
        target_name = (target.name or target.target) if target else ""
        for its_horizons, features in by_horizons.items():
            for horizon in its_horizons:
                suffix = f"_{horizon.name}" if len(its_horizons) > 1 else ""
                longer = next_longer(horizon, its_horizons) if getattr(spec.scheme, "shrink_to_longer", False) else None
                place = Place(target_name, suffix, longer and f"_{longer.name}", has_late_labels)
                yield _keys(spec, target, horizon, features, place), place


def _keys(
    spec: Spec, target: TargetSettings | None, horizon: Horizon, features: Sequence[Feature], place: Place
) -> dict[str, Any]:
    keys: dict[str, Any] = spec.stored() | {"targets": ()}
    keys["features"], bins = [], spec.bins
    for feature in features:
        renamed = {
            "name": feature.name + place.ending,
            "bins": {each: bins[each] for each in feature.path if each in bins},
        }
        keys["features"].append(feature.model_dump() | Horizon()._asdict() | renamed)
    if spec.scheme.has_cut:
        keys["scheme"] |= horizon._asdict() | {"shrink_to_longer": False}
    if target:
        own = target.model_dump()
        keys |= {key: own[key] for key in ("target", *OF_SPEC) if key in own}
        keys["scheme"] |= {key: own[key] for key in OF_SCHEME if key in own}
    return keys
