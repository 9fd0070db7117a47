"""What fresh rates are worth: `python -m benchmarks.freshness`. Every value that is scored was served by `Live`.

A flight is scored an hour before it is due to leave, and its label, whether it was late, is known as it lands. LightGBM
learns from the training table of January to July. The later flights are replayed event by event.
"""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.metrics import roc_auc_score

import outfold
from outfold.jobs.flights import flights

CUT = pd.Timestamp("2013-08-01")
FEATURES = ["origin", "dest", "carrier", "aircraft"]
PLAIN = ["hour", "weekday", "distance", "origin_code", "dest_code", "carrier_code"]
REFRESHES = {"rates refreshed daily": "1d", "refreshed hourly": "1h", "per event": "0s"}


def read_flights() -> pd.DataFrame:
    """Those that landed, in the order in which they are scored. Times are UTC."""
    table = flights().dropna(subset=["late", "air_time"])
    due = table["time_hour"].dt.tz_localize(None) + pd.to_timedelta(table["minute"], "m")
    # The table gives arrivals in other zones. A flight flies for `air_time`, and taxis for about 25 minutes.
    landed = due + pd.to_timedelta(table["dep_delay"] + table["air_time"] + 25, "m")
    codes = {f"{name}_code": table[name].astype("category") for name in ("origin", "dest", "carrier")}
    table = table.assign(scored=due - pd.Timedelta("1h"), landed=landed, weekday=due.dt.weekday, **codes)
    return table.astype({"late": int}).sort_values("scored", kind="stable")


def replay(live: outfold.Live, earlier: pd.DataFrame, later: pd.DataFrame) -> pd.DataFrame:
    """`live` is told of a flight after scoring it, and of its label only once it has landed."""
    flying = pd.concat([earlier[earlier["landed"] >= CUT], later]).sort_values("landed")
    labels = flying[["flight_id", "late", "landed"]]
    landed = np.searchsorted(labels["landed"].to_numpy(), later["scored"].to_numpy()).tolist()
    labels, rows = as_records(labels), as_records(later[["flight_id", "scored", *FEATURES]])
    served, told, waiting = [], 0, []
    for row, landed_by_now in zip(rows, landed, strict=True):
        if landed_by_now > told:
            live.observe(waiting + labels[told:landed_by_now])
            told, waiting = landed_by_now, []
        served.append(live.encode(row))
        waiting.append(row)
    return pd.DataFrame(served, index=later.index, dtype=float)


def as_records(table: pd.DataFrame) -> list[dict]:
    times = table.select_dtypes("datetime").columns
    columns = [table[name].to_numpy("datetime64[us]" if name in times else None).tolist() for name in table]
    return [dict(zip(table, values, strict=True)) for values in zip(*columns, strict=True)]


def score(earlier: pd.DataFrame, later: pd.DataFrame, columns: list[str]) -> float:
    model = LGBMClassifier(random_state=0, n_jobs=1, verbose=-1).fit(earlier[columns], earlier["late"])
    return roc_auc_score(later["late"], model.predict_proba(later[columns])[:, 1])


def main() -> None:
    table = read_flights()
    earlier, later = table[table["scored"] < CUT], table[table["scored"] >= CUT]
    known = earlier.assign(late=earlier["late"].where(earlier["landed"] < CUT))
    print(f"{len(later):,} flights are scored.\nno encodings: {score(earlier, later, PLAIN):.3f}")
    for name, refresh in REFRESHES.items():
        scheme = {"kind": "as_of", "time": "scored", "label_time": "landed", "refresh": refresh}
        scheme["window"] = ["6h", "1d", "7d"]
        spec = outfold.Spec(
            target="late", task="binary", id="flight_id", features=FEATURES, scheme=scheme, outputs="te"
        )
        fitted = outfold.fit(known, spec, as_of=CUT)
        served = replay(fitted.rates.live(), earlier, later)
        trained_on = outfold.fit(table, spec).train.loc[later.index, fitted.columns]
        np.testing.assert_allclose(served, trained_on, rtol=0, atol=1e-9)
        auc = score(fitted.train.assign(late=earlier["late"]), later.join(served), PLAIN + fitted.columns)
        print(f"{name}: {auc:.3f}, and no value is over {(served - trained_on).abs().max().max():.0e} from a fit's")


if __name__ == "__main__":
    main()
