import json
from pathlib import Path

import pandas as pd
import pytest
from deltalake import DeltaTable

from outfold import OutfoldError, Spec, nested
from tests.frames import assert_close, day, random_frame, random_rows, table
from tests.oracle import Oracle

BASE = {"target": "y", "task": "binary", "id": "id", "features": ["k"], "outputs": ["te", "n"]}


@pytest.mark.parametrize(
    ("changes", "outer"),
    [
        ({"features": [{"column": "k", "parent": "j"}], "weight": "w", "outputs": ["te", "freq"]}, 3),
        ({"entity": "who", "scheme": {"folds": 3}}, "f"),
        ({"scheme": {"kind": "ordered"}, "smoothing": 3}, 3),
    ],
    ids=["weights and a parent", "entities in given outer folds", "ordered"],
)
def test_an_outer_fold_is_a_fit_of_the_other_rows_prior_and_auto_included(engine, changes, outer):
    spec, rows = BASE | changes, random_rows(7)
    held_out = [
        row for row in rows if (row["f"] if outer == "f" else Oracle(rows, spec).fold(row, "outer", outer)) == 1
    ]
    oracle = Oracle([row for row in rows if row not in held_out], spec)
    found = table(nested(random_frame(engine, rows), Spec(**spec), outer, only=1))
    assert {row["outer_fold"] for row in found} == {1}
    assert_close([row for row in found if row["role"] == "train"], oracle.train())
    assert_close([row for row in found if row["role"] == "valid"], oracle.serve(held_out))


@pytest.mark.parametrize(
    ("changes", "freeze"),
    [({"refresh": "1d", "window": "2d"}, False), ({"refresh": "0s"}, True)],
    ids=["rates that move", "frozen rates"],
)
def test_walk_forward_trains_on_known_labels_and_validates_up_to_the_next_cut(engine, changes, freeze):
    spec = BASE | {"scheme": {"kind": "as_of", "time": "t", "delay": "1d", "label_time": "known"} | changes}
    rows, cuts = random_rows(8), [day(5), day(9)]
    found, oracle = table(nested(random_frame(engine, rows), Spec(**spec), cuts, freeze=freeze)), Oracle(rows, spec)
    for fold, (cut, end) in enumerate(zip(cuts, [cuts[1], day(99)], strict=True)):
        roles = {row["id"]: "train" for row in rows if row["y"] is not None and oracle.known(row) < cut}
        roles |= {row["id"]: "valid" for row in rows if cut <= row["t"] < end}
        expected = [
            oracle.train_row(row, cut if freeze else None) | {"id": row["id"], "role": roles[row["id"]]}
            for row in rows
            if row["id"] in roles
        ]
        assert_close([row for row in found if row["outer_fold"] == fold], expected)


def test_the_command_freezes_only_if_asked_and_does_not_resume_the_other_kind(command):
    pd.DataFrame({"id": range(4), "k": "a", "t": [day(at) for at in range(4)], "y": 1}).to_parquet("rows.parquet")
    scheme = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "1d"}
    Path("job.yml").write_text(json.dumps(BASE | {"input": "rows.parquet", "scheme": scheme}))
    for flag, counts in {"": [0, 1, 2, 3], "--freeze": [0, 1, 1, 1]}.items():
        command(f"nested job.yml --outer 2025-03-02 --output nested {flag}")
        assert DeltaTable("nested").to_pandas().sort_values("id")["k_n"].tolist() == counts


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"outer": 1}, "from 2"),
        ({"outer": [day(1)]}, "as_of"),
        ({"only": 5}, "`only`"),
        ({"freeze": True}, "`freeze`"),
        ({"outer": "g"}, "lacks"),
    ],
)
def test_a_meaningless_outer_is_refused(engine, arguments, words):
    with pytest.raises(OutfoldError, match=words):
        nested(random_frame(engine, random_rows(0)), Spec(**BASE), **arguments)
