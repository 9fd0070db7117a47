"""A level that was forgotten stays forgotten."""

import pytest

from outfold import OutfoldError, RateTable, Spec, fit, update
from outfold.sessions import EMBEDDED
from tests.frames import day, frame, table
from tests.store.engines import in_process, stored, wide_on_spark


def batch(engine, today, levels):
    rows = [(f"{today}{level}", level, day(today), at % 2) for at, level in enumerate(levels)]
    return frame(engine, "id string, k string, t timestamp, y int", rows)


@wide_on_spark
@pytest.mark.parametrize(
    "scheme",
    [{"kind": "ordered", "order": "t"}, {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "0s"}],
    ids=str,
)
def test_an_update_that_was_read_before_a_forget_cannot_undo_it(engine, tmp_path, scheme):
    spec = Spec(target="y", task="binary", id="id", features="k", scheme=scheme)
    cuts = [{"as_of": day(today)} if "time" in scheme else {} for today in (1, 2)]
    fit(batch(engine, 0, ["a", "secret"]), spec, **cuts[0]).rates.save(tmp_path)
    loaded = RateTable.load(engine, tmp_path)
    stale = update(loaded, batch(engine, 1, "ab"), **cuts[1])

    RateTable.forget(engine, tmp_path, {"k": "secret"})
    with pytest.raises(OutfoldError, match="would bring those back"):
        stale.save(tmp_path, promote=True, force=True)

    update(loaded, batch(engine, 1, "ab"), **cuts[1]).save(tmp_path, promote=True)
    levels = table(RateTable.load(engine, tmp_path).levels, by=None)
    assert {row["level"]: row["n"] for row in levels} == {"a": 2, "b": 1}


CARD, PAYMENTS = "4111|1111", "card string, seq int, shop string, t timestamp, y int, known timestamp"
LATE = {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "0s", "label_time": "known"}
ROWS = [(card, seq, "s", day(seq), seq % 2, day(seq, 1)) for card in (CARD, "other") for seq in range(4)]


def test_forget_takes_a_value_out_of_the_ids_and_its_rows_are_still_found(engine, tmp_path):
    spec = Spec(target="y", task="binary", id=["card", "seq"], features=["card", "shop"], scheme=LATE, smoothing=0)
    fit(frame(EMBEDDED, PAYMENTS, ROWS), spec, as_of=day(3, 2)).rates.save(tmp_path, "fit")
    assert "4111" in str(stored(tmp_path, "state"))
    RateTable.forget(engine, tmp_path, {"card": CARD})
    assert "4111" not in str(stored(tmp_path))

    def shop(rates):
        (level,) = table(rates.evidence("shop", "s"), by=None)
        return level["n"], level["sum"]

    again = frame(engine, PAYMENTS, [(CARD, 0, "s", day(0), 1, day(3, 3))])
    update(RateTable.load(engine, tmp_path), again, as_of=day(3, 4)).save(tmp_path, "again", promote=True)
    feed = frame(engine, "card string, seq int, y int, known timestamp", [(CARD, 2, 1, day(3, 5))])
    assert shop(update(RateTable.load(engine, tmp_path), feed, as_of=day(4))) == (8, 6)


@in_process
@pytest.mark.parametrize(
    "keys",
    [
        {"id": ["card", "seq"], "features": ["shop"]},
        {"id": ["seq", "card"], "features": [{"columns": ["shop", "card"]}]},
        {"id": "card", "features": ["card", "shop"]},
    ],
    ids=["in the id alone", "in a cross", "the whole id"],
)
def test_no_current_file_holds_a_forgotten_value(engine, tmp_path, keys):
    spec = Spec(target="y", task="binary", scheme=LATE, **keys)
    fit(frame(engine, PAYMENTS, [ROWS[0], ROWS[4]]), spec, as_of=day(0, 2)).rates.save(tmp_path, "fit")
    again = frame(engine, PAYMENTS, [(CARD, 0, "s", day(0), 1, day(0, 3))])
    update(RateTable.load(tmp_path), again, as_of=day(1)).save(tmp_path)
    assert RateTable.forget(tmp_path, {"card": [CARD, None]}) > 0
    assert "4111" not in str(stored(tmp_path))
    assert RateTable.forget(tmp_path, {"card": CARD}) == 0
