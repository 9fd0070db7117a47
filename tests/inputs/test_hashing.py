import random

import numpy as np
import pyarrow as pa
import pytest
from xxhash import xxh64_intdigest

from outfold.guards import hashing


@pytest.mark.parametrize("lengths", [range(70), [13] * 5, [0]], ids=["every length", "one length", "empty"])
def test_a_column_hashes_as_the_library_hashes_each_text(lengths):
    rng = random.Random(0)
    texts = ["sliced off", *("".join(rng.choices("abc|7", k=length)) for length in lengths)]
    seeds = [rng.getrandbits(64) for _ in lengths]
    found = hashing.of_texts(pa.array(texts)[1:], np.array(seeds, np.uint64))
    assert found.tolist() == [xxh64_intdigest(text.encode(), seed) for text, seed in zip(texts[1:], seeds, strict=True)]


def test_the_documented_vectors_hold():
    hashes = hashing.salted(pa.array(["7", "007", "a%7Cb|é"]), "fold", 0).view(np.uint64)
    assert hashes.tolist() == [0x25F6E1C8FD928E40, 0x312F2303FA9504B1, 0xAFFDBC5DFFA95C68]
