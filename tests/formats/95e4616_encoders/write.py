"""How `encoders.pickle` was written, with outfold at 95e4616. Each encoder in it holds its training rows."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from outfold.sklearn import OutfoldEncoder

rng = np.random.default_rng(0)
columns = {
    "shop": [f"s{number}" for number in rng.integers(0, 40, 80)],
    "size": rng.integers(0, 5, 80).tolist(),
    "price": rng.random(80).tolist(),
    "day": [f"2025-{month:02}-{day:02}" for month in range(1, 5) for day in range(1, 21)],
    "id": [*range(1_000, 1_080)],
}
index, y = rng.permutation(80).tolist(), rng.integers(0, 2, 80)
X = pd.DataFrame(columns, index)
as_of = {"kind": "as_of", "time": "day", "delay": "1d", "refresh": "1d"}
encoders = {
    "raw": (OutfoldEncoder(), ["shop", "size", "price"]),
    "id": (OutfoldEncoder(features="shop", id="id"), ["shop", "id"]),
    "as_of": (OutfoldEncoder(features="shop", scheme=as_of), ["shop", "day"]),
}

stored = {"columns": columns, "index": index}
for name, (encoder, used) in encoders.items():
    train = encoder.fit_transform(X[used], y)
    new = X[used].assign(shop=X["shop"].to_numpy()[::-1]).reset_index(drop=True)
    names, served = encoder.get_feature_names_out().tolist(), encoder.transform(new).tolist()
    stored[name] = {"encoder": encoder, "names": names, "train": train.tolist(), "served": served}
Path(__file__).with_name("encoders.pickle").write_bytes(pickle.dumps(stored))
