"""Specs that are made from the caller's, to be tried on a sample."""

from collections.abc import Collection, Sequence

from outfold.spec import Feature, Horizon, Spec
from outfold.spec.plan import Plan


def plain(spec: Spec) -> Spec:
    """The spec with a bare `te` as its one output."""
    features = [feature.replace(outputs=(), pool=(), values=()) for feature in spec.features]
    return spec.replace(features=features, outputs=["te"], noise=0)


def varied(spec: Spec, features: Sequence[Feature], horizon: Horizon | None = None) -> Spec:
    """The spec with these features, and under `as_of` with this horizon in place of the scheme's."""
    scheme = spec.scheme.model_dump()
    if spec.scheme.has_cut:
        if horizon is not None:
            scheme |= {"window": horizon.window, "half_life": horizon.half_life}
        shared = spec.scheme.horizons if horizon is None else [horizon]
        scheme["shrink_to_longer"] &= any(len(feature.horizons or shared) > 1 for feature in features)
    return spec.replace(features=features, scheme=scheme)


def only(spec: Spec, names: Collection[str]) -> Spec:
    """The spec with the features of these names."""
    features = [standing_alone(feature, Plan.of(spec)) for feature in spec.features if feature.name in names]
    return varied(spec, features)


def standing_alone(feature: Feature, plan: Plan) -> Feature:
    """With the `bins`, `split` and `normalize` that it would otherwise take from the plan's other features."""
    bins = {name: plan.bins[name] for name in feature.path if name in plan.bins}
    split = {name: plan.lists[name] for name in feature.path if name in plan.lists}
    normalize = [name for name in feature.path if name in plan.normalized]
    return feature.replace(bins=dict(feature.bins) | bins, split=split, normalize=normalize)
