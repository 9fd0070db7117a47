"""How `live.json.gz` was written, by release 95e4616 itself: `python write.py redis://127.0.0.1:PORT`. Never rerun it.

For each spec, a version was fitted on the first 20 rows and made live, and the next 40 were observed. The file has the
rows, each key's content in hexadecimal, and what that release then served for the last 20 rows.
"""

import gzip
import json
import random
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pandas as pd
import redis

import outfold

AS_OF = {"kind": "as_of", "time": "t", "delay": "5h", "refresh": "0s"}
LATE = AS_OF | {"label_time": "known"}
BINARY = {"target": "y", "task": "binary", "id": "id", "features": ["shop"]}
COST = BINARY | {"target": "cost", "task": "regression", "outputs": ["te", "n", "std"], "weight": "w"}
SPECS = {
    "windows": BINARY
    | {"features": ["shop", {"column": "tags", "split": "|"}], "scheme": AS_OF | {"window": ["1d", "3d", "all"]}},
    "half_life": COST | {"scheme": LATE | {"half_life": "1d", "provisional": 0.5}},
    "late_labels": COST | {"scheme": LATE | {"window": ["1d", "3d"]}},
    "activity": BINARY
    | {"outputs": ["count", "pending", "since_first", "since_last", "last_3"], "scheme": LATE | {"window": "2d"}},
    "no_id": {"target": "y", "task": "binary", "features": ["shop"], "scheme": AS_OF | {"half_life": "1d"}},
    "folds": BINARY | {"smoothing": 2},
}


def main(url):
    rng, rows = random.Random(0), []
    for number in range(80):
        time = datetime(2024, 3, 1) + timedelta(hours=2 * number)
        known = time + timedelta(hours=rng.choice([0, 7, 31]))
        row = {"id": number, "t": time.isoformat(), "known": known.isoformat(), "shop": rng.choice(["a", "é", None])}
        row |= {"tags": "|".join(rng.choices("pqr", k=rng.randrange(3))), "w": rng.choice([0.25, 1.0, 3.1])}
        rows.append(row | {"y": rng.randrange(2), "cost": round(rng.gauss(0, 9), 2)})

    client, stores = redis.Redis.from_url(url), {}
    for name, keys in SPECS.items():
        cut = {"as_of": rows[20]["t"]} if "scheme" in keys else {}
        live = outfold.fit(pd.DataFrame(rows[:20]), outfold.Spec(**keys), **cut).rates.live(url, name=name)
        live.observe(rows[20:60])
        stores[name] = {"spec": keys, "served": [live.encode(row) for row in rows[60:]]}
        for key in ("head", "events"):
            fields = client.hgetall(f"outfold:{{{name}}}:{key}")
            stores[name][key] = {"hash": {field.hex(): value.hex() for field, value in fields.items()}}
        stores[name]["sums"] = {"zset": [page.hex() for page in client.zrange(f"outfold:{{{name}}}:sums", 0, -1)]}
    written = json.dumps({"rows": rows, "stores": stores}).encode()
    Path(__file__).with_name("live.json.gz").write_bytes(gzip.compress(written, mtime=0))


if __name__ == "__main__":
    main(sys.argv[1])
