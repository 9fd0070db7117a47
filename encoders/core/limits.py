"""Sizes past which outfold refuses at once, rather than build a plan that would never finish."""

from outfold.core.errors import OutfoldError

FEATURES = 500
TARGETS = 20
TARGETS_AND_VALUES = 28  # each source has a bit in a stored id's 32
HORIZONS = 8
BINS = 256
FOLDS = 50
CLASSES = 100
PARENTS = 8
PERMUTATIONS = 32
ADDED_COLUMNS = 2_000
STATISTICS_PER_LEVEL = 2_000
EXPORTED_ROWS = 50_000_000
YAML_BYTES = 1_000_000

# Sums are faded by no more halvings than these, so that the ratios of very old ones do not become 0 / 0.
HALVINGS_OF_ALL_ROWS = 400
HALVINGS_OF_A_LEVEL = 900


def at_most(limit: int, count: int, what: str, fix: str) -> None:
    if count > limit:
        raise OutfoldError(f"{count:,} {what} is over the limit of {limit:,}. {fix}")
