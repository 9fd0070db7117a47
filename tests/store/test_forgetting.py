"""A level that was forgotten stays forgotten."""

import pytest

from outfold import OutfoldError, RateTable, Spec, fit, update
from tests.frames import day, frame

pytestmark = pytest.mark.slow


def batch(spark, today, levels):
    rows = [(f"{today}{level}", level, day(today), at % 2) for at, level in enumerate(levels)]
    return frame(spark, "id string, k string, t timestamp, y int", rows)


@pytest.mark.parametrize(
    "scheme",
    [{"kind": "ordered", "order": "t"}, {"kind": "as_of", "time": "t", "delay": "0s", "refresh": "0s"}],
    ids=str,
)
def test_an_update_that_was_read_before_a_forget_cannot_undo_it(spark, tmp_path, scheme):
    spec = Spec(target="y", task="binary", id="id", features="k", scheme=scheme)
    cuts = [{"as_of": day(today)} if "time" in scheme else {} for today in (1, 2)]
    fit(batch(spark, 0, ["a", "secret"]), spec, **cuts[0]).rates.save(tmp_path)
    loaded = RateTable.load(spark, tmp_path)
    stale = update(loaded, batch(spark, 1, "ab"), **cuts[1])

    RateTable.forget(spark, tmp_path, {"k": "secret"})
    with pytest.raises(OutfoldError, match="would bring those back"):
        stale.save(tmp_path, promote=True, force=True)

    update(loaded, batch(spark, 1, "ab"), **cuts[1]).save(tmp_path, promote=True)
    assert dict(RateTable.load(spark, tmp_path).levels.select("level", "n").collect()) == {"a": 2, "b": 1}
