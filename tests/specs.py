"""Specs that between them use every scheme and every setting, for the random tables of `frames`."""

EVERY = ["te", "n", "sum", "freq", "std", "centred", "logit", "woe"]
NO_ODDS = EVERY[:6]
COMMON = {"task": "binary", "id": "id", "features": ["k"], "outputs": ["te", "n"]}
CROSS = {"columns": ["k", "j"], "smoothing": 2}
CHAIN = {"column": "k", "parent": ["j", "state"], "name": "chain"}
CHILD = {"column": "k", "parent": "state"}
TIMED = {"kind": "as_of", "time": "t", "refresh": "0s"}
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
    return {"target": "y"} | COMMON | SPECS[name]


# For `rows_with_more_labels`.
DAILY = TIMED | {"delay": "1d", "refresh": "1d"}
CLICKS = {"target": "clicks", "trials": "shown"}
EACH_TASK = [{"target": "y"}, {"target": "cost", "task": "regression"}, {"target": "colour", "task": "multiclass"}]
TWO_LATE = [{"target": "y", "label_time": "known", "provisional": 0}, {"target": "disputed", "delay": "2d"}]
FORMAT_2_SPECS = {
    "windows": {
        "scheme": DAILY | {"window": ["2d", "5d", "all"]},
        "features": [CHILD, {"column": "j", "window": "3d"}],
        "outputs": ["te", "n", "freq", "std"],
    },
    "windows that shrink": {
        "scheme": TIMED | {"delay": "1d", "window": ["1d", "4d", "all"], "shrink_to_longer": True},
        "features": [CHILD],
        "smoothing": 2,
        "outputs": EVERY,
    },
    "windows of classes that shrink": {
        "target": "colour",
        "task": "multiclass",
        "scheme": LATE | {"window": ["2d", "6d"], "shrink_to_longer": True},
        "smoothing": 1,
        "min_count": 2,
    },
    "decay": {"scheme": DAILY | {"half_life": "2d"}, "features": [CHILD], "smoothing": 1, "outputs": EVERY},
    "decay over many epochs": {
        "target": "cost",
        "task": "regression",
        "weight": "w",
        "scheme": LATE | {"half_life": ["45m", "3d"], "provisional": 0.5},
        "smoothing": 1e-3,
        "outputs": ["te", "n", "sum", "freq"],
    },
    "decay beside windows, min_count": {
        "scheme": DAILY | {"window": ["3d"], "half_life": ["1d"]},
        "min_count": 2,
        "prefix": "p_",
    },
    "targets of each task": {"targets": EACH_TASK, "features": [CHILD], "outputs": ["te", "n", "std"]},
    "targets of entities": {"targets": EACH_TASK[:2], "entity": "who", "smoothing": 1},
    "targets, permuted": {"targets": EACH_TASK[:2], "scheme": {"kind": "ordered"}, "outputs": ["te", "freq"]},
    "targets in an order": {"targets": EACH_TASK[1:], "scheme": {"kind": "ordered", "order": "t"}},
    "targets, leave one out": {
        "targets": [{"target": "y"}, CLICKS],
        "scheme": {"kind": "leave_one_out", "allow_leakage": True},
        "outputs": ["te", "freq"],
    },
    "targets with their own delays": {"targets": TWO_LATE, "scheme": DAILY | {"window": ["3d", "all"]}},
    "trials": CLICKS | {"features": [CHILD], "min_count": 3, "outputs": EVERY},
    "trials with weights": CLICKS | {"weight": "w", "features": ["j", CHILD], "outputs": ["te", "std"]},
    "trials of entities": CLICKS | {"entity": "who", "outputs": ["te", "n", "std"]},
    "trials in time": CLICKS | {"scheme": LATE | {"provisional": 0, "window": ["4d"], "half_life": ["2d"]}},
    "entities in time": {
        "entity": "who",
        "scheme": LATE | {"provisional": 0, "window": ["4d", "all"]},
        "features": ["j", CHILD],
        "outputs": ["te", "n", "sum", "freq", "std"],
    },
    "entities in time, regression": {"target": "cost", "task": "regression", "entity": "who", "scheme": DAILY},
}


def format_2_spec_of(name):
    keys = FORMAT_2_SPECS[name]
    return COMMON | ({} if "targets" in keys else {"target": "y"}) | keys
