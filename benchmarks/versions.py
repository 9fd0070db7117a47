"""The bytes of thirty daily versions of the flights: `python -m benchmarks.versions`."""

import tempfile
from pathlib import Path

import pandas as pd

from outfold import RateTable, Spec, fit, update
from outfold.jobs import session
from outfold.jobs.flights import flights

SCHEME = {"kind": "as_of", "time": "time_hour", "delay": "12h", "window": "90d", "refresh": "1d"}
SPEC = Spec(target="late", task="binary", id="flight_id", features=["tailnum", "dest"], scheme=SCHEME)
CUTS = pd.date_range("2013-03-01", periods=30, tz="UTC")


def bytes_beside_levels(folder: Path) -> int:
    files = (
        file for file in folder.glob("version=*/*/*.parquet") if file.parent.name not in ("kind=level", "kind=current")
    )
    return sum(file.stat().st_size for file in files)


def main() -> None:
    spark, table = session.get(engine="embedded"), flights()[[*SPEC.input_columns]]
    for compact in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            fit(table[table["time_hour"] < CUTS[0]], SPEC, as_of=CUTS[0]).rates.save(folder, compact=compact)
            one = bytes_beside_levels(Path(folder))
            for cut in CUTS[1:]:
                batch = table[table["time_hour"].between(cut - pd.Timedelta(days=1), cut, inclusive="left")]
                update(RateTable.load(spark, folder), batch, as_of=cut).save(folder, promote=True)
            thirty = bytes_beside_levels(Path(folder))
        print(f"| {'format 2' if compact else 'format 1'} | {one:,} | {thirty:,} | {thirty / one:.1f} |", flush=True)


if __name__ == "__main__":
    main()
