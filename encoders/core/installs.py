"""What the base install lacks."""


def lack_of_engine(what: str) -> str:
    return f"{what} needs an engine. Run: pip install 'outfold[local]', or 'outfold[spark]'"
