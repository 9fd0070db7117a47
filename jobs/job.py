"""A job file: the spec's keys, beside where to read and write and how to run."""

import codecs
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from outfold import OutfoldError, Spec, Thresholds
from outfold.core import job_files
from outfold.core.errors import suggestion
from outfold.core.settings import Settings
from outfold.spec.combinations import refuse_lack_of_id
from outfold.spec.plan import Plan
from outfold.storage.location import Location
from outfold.storage.yaml_files import read_yaml

_FITTING = ("fit", "sync", "nested", "tune", "audit")
_NOT_SET = "`{0}` is not set. Add it to the job file, or pass --{0}."


def _tab_by_name(text: Any) -> Any:
    return "\t" if text in ("tab", "\\t") else text


def _split_at_commas(texts: Any) -> Any:
    """A flag gives a list as one text."""
    if isinstance(texts, str):
        return [text for text in texts.split(",") if text]
    return texts


def _as_list(texts: Any) -> Any:
    return [texts] if isinstance(texts, str) else texts or []


def _as_spark_writes_it(value: Any) -> Any:
    """YAML reads `true` and `200` as a boolean and a number, and Spark takes only text."""
    return str(value).lower() if isinstance(value, int | float) else value


def _known_encoding(name: str) -> str:
    try:
        codecs.lookup(name)
    except LookupError:
        raise ValueError("Use a name such as windows-1252") from None
    return name


Character = Annotated[str, BeforeValidator(_tab_by_name), Field(min_length=1, max_length=1)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_split_at_commas)]
Setting = Annotated[str, BeforeValidator(_as_spark_writes_it)]


class Csv(Settings):
    """docs/files.md says when each of these is needed."""

    separator: Character | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "UTF-8"
    escape: Character = '"'
    null_values: Texts | None = None
    decimal: Literal[".", ","] | None = None
    time_format: str | None = None
    text: Texts = ()
    whole: Texts = ()
    numbers: Texts = ()
    quote: Literal['"', "'", "none"] = '"'
    multiline: bool | None = None


class Job(Settings):
    input: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    rows: str | None = None
    train: str | None = None
    rates: str | None = None
    format: Literal["delta", "parquet", "csv"] | None = None
    csv: Csv = Csv()
    row_numbers: str | None = None
    broadcast_mb: float | None = Field(None, ge=0)
    scratch: str | None = None
    audit_ignore: Texts = ()
    later_rows: bool = True
    monitor: Thresholds = Thresholds()
    history: str | None = None
    jars: str | None = None
    repository: str | None = None
    spark: dict[str, Setting] = Field(default_factory=dict)
    spec_keys: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def of(cls, args: Namespace) -> "Job":
        """From the file, if the command has one, and the flags, which win.

        All that is wrong with it is refused at once, before Spark takes its time to start.
        """
        conf = getattr(args, "conf", None)
        written = read_yaml(conf) if conf else {}
        known = [*Spec.model_fields, *job_files.JOB_KEYS]
        mistakes = [f"unknown key {key!r} in {conf}. {suggestion(key, known)}" for key in written if key not in known]
        keys = {key: value for key, value in written.items() if key in Spec.model_fields}
        settings = _with_flags(written, args)
        with _noted_in(mistakes):
            job = cls(**settings, spec_keys=keys)
        mistakes += [_NOT_SET.format(key) for key in _places_needed(args) if not settings.get(key)]
        is_fitting = args.command in _FITTING
        if keys or is_fitting:
            _check_spec(job_files.spec_keys(keys | settings), is_fitting, mistakes)

        mistakes = list(dict.fromkeys(mistakes))
        if len(mistakes) > 1:
            lines = [f"{conf or 'the command'} has {len(mistakes)} mistakes:", *mistakes]
            raise OutfoldError("\n  - ".join(lines))
        if mistakes:
            raise OutfoldError(mistakes[0])
        return job

    @property
    def spec(self) -> Spec:
        return Spec(**job_files.spec_keys(self.spec_keys | {"row_numbers": self.row_numbers}))

    @property
    def inputs(self) -> list[Location]:
        if not self.input:
            raise OutfoldError(_NOT_SET.format("input"))
        return [*map(Location.of, self.input)]

    def location(self, key: Literal["train", "rates", "history"]) -> Location:
        if (written := getattr(self, key)) is None:
            raise OutfoldError(_NOT_SET.format(key))
        return Location.of(written)


def _with_flags(written: dict[str, Any], args: Namespace) -> dict[str, Any]:
    """The job's own keys."""
    settings: dict[str, Any] = {}
    for key in job_files.JOB_KEYS:
        flag, in_file = getattr(args, key, None), written.get(key)
        if isinstance(flag, dict) and isinstance(in_file, dict):  # KEY=VALUE pairs join the file's own
            settings[key] = in_file | flag
        elif flag is not None or key in written:
            settings[key] = in_file if flag is None else flag
    return settings


def _places_needed(args: Namespace) -> tuple[str, ...]:
    if args.command in ("fit", "sync") and not getattr(args, "explain", False):
        return ("input", "rates") if args.backfill else ("input", "train", "rates")
    if args.command in ("update", "apply", "monitor"):
        return ("input", "rates")
    return ("input",) if args.command in ("fit", "nested", "tune") else ()


def _check_spec(keys: dict[str, Any], needs_id: bool, mistakes: list[str]) -> None:
    spec = None
    with _noted_in(mistakes):
        spec = Spec(**keys)
    if spec is None:  # whether it needs an id can still be told, if the keys that bear on that are sound
        with suppress(OutfoldError):
            hashing = {key: keys[key] for key in ("id", "scheme", "entity", "noise") if key in keys}
            spec = Spec(target="a target", task="binary", features=["a feature"], **hashing)
    if spec and needs_id:
        with _noted_in(mistakes):
            refuse_lack_of_id(Plan.of(spec))


@contextmanager
def _noted_in(mistakes: list[str]) -> Iterator[None]:
    try:
        yield
    except OutfoldError as error:
        mistakes += str(error).splitlines()
