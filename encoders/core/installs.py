"""What the base install lacks."""

from importlib.util import find_spec

from outfold.core.errors import OutfoldError


def lack_of_engine(what: str) -> str:
    return f"{what} needs an engine. Run: pip install 'outfold[local]', or 'outfold[spark]'"


def need_an_engine(what: str) -> None:
    if find_spec("pyspark") is None:
        raise OutfoldError(lack_of_engine(what))
