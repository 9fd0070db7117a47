"""Specs that between them use every scheme and every setting, for the random tables of `frames`."""

EVERY = ["te", "n", "sum", "freq", "std", "centred", "logit", "woe"]
NO_ODDS = EVERY[:6]
CROSS = {"columns": ["k", "j"], "smoothing": 2}
CHAIN = {"column": "k", "parent": ["j", "state"], "name": "chain"}
CHILD = {"column": "k", "parent": "state"}
TIMED = {"kind": "as_of", "time": "t"}
LATE = TIMED | {"delay": "1d", "label_time": "known"}
SPECS = {
    "kfold, crosses and parents": {"features": ["k", CROSS, CHAIN], "outputs": ["te", "n", "freq", "centred"]},
    "kfold, regression, groups": {
        "task": "regression",
        "scheme": {"folds": 3, "group": "who", "seed": 4},
        "outputs": NO_ODDS,
    },
    "kfold, weights, parent": {"task": "regression", "weight": "w", "features": ["j", CHILD], "outputs": NO_ODDS},
    "kfold, entities, parent": {"entity": "who", "features": ["j", CHILD], "outputs": EVERY},
    "kfold, classes": {"task": "multiclass", "features": ["j", CHILD], "outputs": ["te", "n", "std", "woe"]},
    "kfold, classes of entities": {"task": "multiclass", "entity": "who", "scheme": {"column": "f"}},
    "kfold, fixed prior, min_count": {
        "prior": 0.2,
        "min_count": 4,
        "weight": "w",
        "features": [CHILD],
        "outputs": EVERY,
    },
    "permutations": {"scheme": {"kind": "ordered", "permutations": 2, "seed": 3}, "outputs": EVERY},
    "permutation, weights, parent": {
        "task": "regression",
        "scheme": {"kind": "ordered"},
        "weight": "w",
        "features": [CHILD],
    },
    "order with ties, classes": {
        "task": "multiclass",
        "scheme": {"kind": "ordered", "order": "t"},
        "features": [CROSS],
    },
    "order by a fraction": {"task": "regression", "scheme": {"kind": "ordered", "order": "w"}, "outputs": NO_ODDS},
    "leave one out": {
        "scheme": {"kind": "leave_one_out", "allow_leakage": True},
        "features": [CHILD],
        "outputs": EVERY,
    },
    "leave one out, weights": {
        "task": "regression",
        "weight": "w",
        "scheme": {"kind": "leave_one_out", "allow_leakage": True},
        "outputs": NO_ODDS,
    },
    "as_of, expanding": {"scheme": TIMED | {"delay": "0s"}, "features": [CHILD], "outputs": EVERY},
    "as_of, window, weights": {
        "task": "regression",
        "weight": "w",
        "scheme": TIMED | {"delay": "1d", "window": "3d"},
        "outputs": NO_ODDS,
    },
    "as_of, label times alone": {"task": "multiclass", "scheme": TIMED | {"label_time": "known", "window": "5d"}},
    "as_of, provisional": {"scheme": LATE | {"provisional": 0, "window": "4d", "lag": "2h"}, "min_count": 2},
    "as_of, refresh and lag": {
        "scheme": LATE | {"provisional": 0, "window": "100h", "refresh": "1d", "lag": "4h"},
        "outputs": EVERY,
    },
    "as_of, whole refreshes": {"scheme": TIMED | {"delay": "20h", "lag": "4h", "window": "3d", "refresh": "1d"}},
    "as_of, a window between refreshes": {"scheme": TIMED | {"delay": "1d", "window": "60h", "refresh": "1d"}},
}


def spec_of(name):
    return {"target": "y", "task": "binary", "id": "id", "features": ["k"]} | SPECS[name]
