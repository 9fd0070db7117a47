"""The bytes of thirty daily versions of the flights: `python -m benchmarks.versions`."""

import tempfile
from pathlib import Path

import pandas as pd

from outfold import RateTable, Spec, fit, update
from outfold.jobs.flights import flights
from outfold.spec.plan import Plan

SCHEME = {"kind": "as_of", "time": "time_hour", "delay": "12h", "window": "90d", "refresh": "1d"}
SPEC = Spec(target="late", task="binary", id="flight_id", features=["tailnum", "dest"], scheme=SCHEME)
FIRST_CUTS = ("2013-03-01", "2013-06-01")  # with two months of history, and with a full window


def bytes_beside_levels(folder: Path) -> int:
    files = [
        file for file in folder.glob("version=*/*/*.parquet") if not {"kind=level", "kind=current"} & {*file.parts}
    ]
    return sum(file.stat().st_size for file in files)


def measure(first_cut: str) -> tuple[int, int]:
    """The bytes of one version, and of thirty."""
    table = flights()[[*Plan.of(SPEC).input_columns]]
    first, *later = pd.date_range(first_cut, periods=30, tz="UTC")
    with tempfile.TemporaryDirectory() as folder:
        fit(table[table["time_hour"] < first], SPEC, as_of=first).rates.save(folder)
        one = bytes_beside_levels(Path(folder))
        for cut in later:
            batch = table[table["time_hour"].between(cut - pd.Timedelta(days=1), cut, inclusive="left")]
            update(RateTable.load(folder), batch, as_of=cut).save(folder, promote=True)
        return one, bytes_beside_levels(Path(folder))


def main() -> None:
    for first_cut in FIRST_CUTS:
        one, thirty = measure(first_cut)
        print(f"| {first_cut} | {one:,} | {thirty:,} | {thirty / one:.1f} |", flush=True)


if __name__ == "__main__":
    main()
