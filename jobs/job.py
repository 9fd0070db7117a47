"""A job file: the spec's keys, beside where to read and write and how to run."""

from argparse import Namespace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from outfold import OutfoldError, Spec, Thresholds
from outfold.core import job_files
from outfold.core.errors import suggestion
from outfold.core.settings import Settings
from outfold.spec.combinations import refuse_lack_of_id
from outfold.spec.plan import Plan
from outfold.storage.location import Location
from outfold.storage.yaml_files import read_yaml


def _tab_by_name(text: Any) -> Any:
    return "\t" if text in ("tab", "\\t") else text


def _split_at_commas(texts: Any) -> Any:
    """A flag gives a list as one text."""
    if isinstance(texts, str):
        return [text for text in texts.split(",") if text]
    return texts


def _one_plainly(texts: Any) -> Any:
    is_one = isinstance(texts, list) and len(texts) == 1
    return texts[0] if is_one else texts


def _as_spark_writes_it(value: Any) -> Any:
    """YAML reads `true` and `200` as a boolean and a number, and Spark takes only text."""
    return str(value).lower() if isinstance(value, bool | int | float) else value


Character = Annotated[str, BeforeValidator(_tab_by_name), Field(min_length=1, max_length=1)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_split_at_commas)]
Setting = Annotated[str, BeforeValidator(_as_spark_writes_it)]


class Csv(Settings):
    """docs/files.md says when each of these is needed."""

    separator: Character | None = None
    encoding: str = "UTF-8"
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
    input: Annotated[str | tuple[str, ...] | None, BeforeValidator(_one_plainly)] = None
    train: str | None = None
    rates: str | None = None
    format: Literal["delta", "parquet", "csv"] | None = None
    csv: Csv = Csv()
    row_numbers: str | None = None
    broadcast_mb: float | None = Field(None, ge=0)
    scratch: str | None = None
    audit_ignore: Texts = ()
    monitor: Thresholds = Thresholds()
    history: str | None = None
    jars: str | None = None
    repository: str | None = None
    spark: dict[str, Setting] = Field(default_factory=dict)
    spec_keys: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def of(cls, args: Namespace) -> "Job":
        """From the file, if the command has one, and the flags, which win."""
        own = job_files.JOB_KEYS
        keys = read_yaml(args.conf) if getattr(args, "conf", None) else {}
        for key in keys:
            if key not in (*own, *Spec.model_fields):
                raise OutfoldError(f"unknown key {key!r} in {args.conf}. {suggestion(key, [*Spec.model_fields, *own])}")
        settings = {key: keys.pop(key) for key in own if key in keys}
        for key in own:
            flag = getattr(args, key, None)
            if isinstance(flag, dict):  # KEY=VALUE pairs, which join the file's own
                written = settings.get(key)
                flag = (written if isinstance(written, dict) else {}) | flag
            if flag is not None:
                settings[key] = flag
        job = cls(**settings, spec_keys=keys)
        if keys:
            spec = job.spec  # refused now, before Spark takes its time to start
            if args.command in ("fit", "nested", "tune", "audit"):
                refuse_lack_of_id(Plan.of(spec))
        return job

    @property
    def spec(self) -> Spec:
        return Spec(**job_files.spec_keys(self.spec_keys | {"row_numbers": self.row_numbers}))

    @property
    def inputs(self) -> list[Location]:
        written = [self.input] if isinstance(self.input, str) else self.input
        if not written:
            raise _not_set("input")
        return [Location.of(each) for each in written]

    def location(self, key: Literal["train", "rates", "history"]) -> Location:
        if (written := getattr(self, key)) is None:
            raise _not_set(key)
        return Location.of(written)


def _not_set(key: str) -> OutfoldError:
    return OutfoldError(f"`{key}` is not set. Add it to the job file, or pass --{key}.")
