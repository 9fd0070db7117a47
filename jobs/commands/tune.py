"""Choose each feature's m, the window or half life, and more features, and write a job file that `fit` takes."""

import io
from argparse import ArgumentParser

from ruamel.yaml import YAML

from outfold import Spec, tune
from outfold.core.arrays import kind_of
from outfold.core.progress import log, step
from outfold.jobs import flags, summaries
from outfold.jobs.context import Context
from outfold.jobs.roles import Roles
from outfold.storage.files import write_text
from outfold.storage.yaml_files import read_yaml


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def windows(text: str) -> list[str | None]:
    return [None if part.strip() == "none" else part.strip() for part in text.split(",")]


def add(parser: ArgumentParser) -> None:
    flags.conf(parser)
    parser.add_argument("--output", metavar="FILE", help="write the job file with the chosen settings here")
    parser.add_argument("--grid", type=numbers, metavar="M,M,...", help="the m to try (default: 1/8 to 1024)")
    parser.add_argument(
        "--windows", type=windows, metavar="30d,none,...", help="the windows to try (default: 7d,30d,90d,365d,none)"
    )
    parser.add_argument(
        "--half-lives",
        type=windows,
        metavar="7d,30d,...",
        help="the half lives to try (default, if the spec has one: 7d,30d,90d,365d)",
    )
    parser.add_argument(
        "--crosses",
        nargs="?",
        type=int,
        const=True,
        default=False,
        metavar="MOST",
        help="search for crosses of the features' columns, and add up to so many (default: 40)",
    )
    parser.add_argument("--search", action="store_true", help="search for crosses, and for features of other kinds")
    flags.report(parser)
    flags.source(parser)


def run(context: Context) -> None:
    args, spec = context.args, context.job.spec
    rows = context.read(Roles.of(spec))
    others = [name for name in rows.columns if name not in context.job.audit_ignore and (args.crosses or args.search)]
    searched = [name for name in others if kind_of(rows.type_of(name)) in ("whole", "float", "boolean")]
    with step("Tuning", always=True):
        report = tune(
            rows.frame(spec, *searched),
            spec,
            grid=args.grid,
            windows=args.windows,
            half_lives=args.half_lives,
            crosses=args.crosses,
            search=args.search,
            ignore=context.job.audit_ignore,
        )
    if args.output and report.spec:
        write_text(args.output, _job_file(args.conf, report.spec))
        log(f"Wrote the chosen settings to {args.output}")
    summaries.report(report, args)


def _job_file(conf: str, tuned: Spec) -> str:
    in_use = tuned.model_dump(mode="json", exclude_defaults=True)
    chosen = {"features": in_use["features"], "scheme": {"kind": tuned.scheme.kind, **in_use.get("scheme", {})}}
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(read_yaml(conf) | chosen, text := io.StringIO())
    return text.getvalue()
