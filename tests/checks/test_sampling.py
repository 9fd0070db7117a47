"""Samples are bounded and hold what they promise, and only a long step shows progress."""

import threading
from collections import Counter

import pyarrow as pa

from outfold.core import progress
from outfold.sampling import sampler_of
from tests.frames import sent

SHOPS = ["busy"] * 500 + [None] * 5 + [f"shop {row // 5}" for row in range(495)]
ROWS = pa.table({"id": range(1_000), "a.shop": SHOPS})


def test_a_sample_is_bounded_and_holds_whole_levels(engine):
    sampler = sampler_of(sent(engine, ROWS), ["id", "a.shop"])
    assert sampler.count == len(sampler.rows(5_000)) == len(sampler.whole_levels(1_000, ["a.shop"])) == 1_000
    assert 60 < len(sampler.rows(100)) < 140
    assert sampler.rows(100) == sampler.rows(100)
    assert [*Counter(sampler.whole_levels(103, ["a.shop"])["a.shop"].to_pylist()).values()] == [5] * 20


def test_only_a_long_step_says_what_it_is_doing(monkeypatch):
    lines, was_said = [], threading.Event()

    def log(line):
        lines.append(line)
        if "shop" in line:
            was_said.set()

    monkeypatch.setattr(progress, "log", log)
    with progress.step("Quick"):
        assert not lines
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    with progress.step("Auditing"), progress.step("Auditing"), progress.step("recomputing shop"):
        was_said.wait(60)
    assert "Auditing: recomputing shop ..." in lines
    assert any(line.startswith("Auditing: done in") for line in lines)
    assert not any("Quick" in line for line in lines)
