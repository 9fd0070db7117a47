"""Seeded random specs for `frames.rows_with_more_labels`, which between them use every scheme and nearly every key."""

import random

from outfold import OutfoldError, Spec
from tests.specs import CHAIN, CHILD, EVERY

_TARGETS = [
    {"target": "y", "task": "binary"},
    {"target": "cost", "task": "regression"},
    {"target": "colour", "task": "multiclass"},
    {"target": "clicks", "task": "binary", "trials": "shown"},
]
_PROVISIONAL = {"y": 0, "cost": 0.5, "colour": "red", "clicks": 0}
_FEATURES = ["k", "j", {"columns": ["k", "j"]}, CHILD | {"name": "child"}, CHAIN]
_LISTS = [
    "tags",
    {"column": "genres", "split": "|", "parent": "state", "pool": ["sum", "min"]},
    {"columns": ["note", "j"], "split": {"note": "words"}, "pool": "mean"},
]
_LOOKING_BACK = ["count", "pending", "since_first", "since_last", "last", "last_3"]
_HORIZONS = [
    {},
    {"window": "3d"},
    {"window": "60h"},
    {"half_life": "2d"},
    {"window": ["1d", "4d", "all"]},
    {"window": ["1d", "4d", "all"], "shrink_to_longer": True},
    {"half_life": ["6h", "3d"], "shrink_to_longer": True},
    {"window": ["3d"], "half_life": ["1d"]},
]


def drawn_spec(seed, with_activity=False):
    """The keys of a sound spec. With activity, it also has lists and the outputs that look back in time."""
    rng = random.Random(seed)
    draw_scheme = rng.choice([_kfold, _kfold, _as_of, _as_of, _as_of, _ordered, _leave_one_out])
    while True:
        keys = _draw(rng, draw_scheme)
        if with_activity:
            keys = _with_activity(rng, keys)
        try:
            Spec(**keys)
        except OutfoldError:
            continue
        return keys


def _draw(rng, draw_scheme):
    keys = {"id": "id", "features": rng.sample(_FEATURES, rng.randint(1, 2)), "scheme": draw_scheme(rng)}
    keys["outputs"] = rng.sample(EVERY, rng.randint(1, 5))
    targets = rng.sample(_TARGETS, rng.choice([1, 1, 2]))
    if "label_time" in keys["scheme"] and "delay" in keys["scheme"] and rng.random() < 0.6:
        targets = [target | {"provisional": _PROVISIONAL[target["target"]]} for target in targets]
    if len(targets) > 1:
        keys["targets"] = targets
    else:
        keys |= targets[0]
        if "provisional" in keys:
            keys["scheme"]["provisional"] = keys.pop("provisional")
    options = {"weight": "w", "entity": "who", "prior": 0.3, "min_count": 3, "smoothing": 1.5, "prefix": "p_"}
    return keys | _some(rng, options, 0.3)


def _with_activity(rng, keys):
    keys["scheme"].pop("shrink_to_longer", None)
    keys["features"] = rng.sample([*_LISTS, *keys["features"]], 2)
    if keys["scheme"].get("kind") == "as_of":
        keys["outputs"] = [*keys["outputs"][: rng.randrange(2)], *rng.sample(_LOOKING_BACK, rng.randint(1, 4))]
    return keys


def with_lists(rows, seed):
    rng = random.Random(seed)
    for row in rows:
        tags = rng.choices(["a", "b", "c d", "", None], k=rng.randrange(4))
        text = " | ".join(tag or "" for tag in tags)
        if not row["shown"]:  # a row with no trials has no label
            row = row | {"clicks": None}
        yield row | {"tags": rng.choice([tags, tags, None]), "genres": text, "note": text or None}


def _some(rng, options, share):
    return {key: value for key, value in options.items() if rng.random() < share}


def _kfold(rng):
    return rng.choice([{}, {"folds": 3, "seed": 4}, {"group": "who"}, {"column": "f"}])


def _ordered(rng):
    return {"kind": "ordered"} | rng.choice([{"seed": 2}, {"permutations": 2}, {"order": "t"}, {"order": "w"}])


def _leave_one_out(rng):
    return {"kind": "leave_one_out", "allow_leakage": True}


def _as_of(rng):
    scheme = {"kind": "as_of", "time": "t", "refresh": rng.choice(["0s", "1d", "5h"])}
    scheme |= _some(rng, {"delay": rng.choice(["0s", "20h", "1d"]), "label_time": "known", "lag": "4h"}, 0.6)
    return scheme | rng.choice(_HORIZONS)
