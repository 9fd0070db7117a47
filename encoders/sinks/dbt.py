"""The warehouse SQL as files of a dbt project: its sources, three models, and their tests."""

import io
import re
import uuid
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from sqlglot import exp

from outfold.core.errors import OutfoldError
from outfold.core.names import SQL_DIALECTS
from outfold.sinks import sql, sql_lists
from outfold.sinks.sql import SqlRates, Tables
from outfold.sinks.sql_values import filled, has
from outfold.storage import files, sql_names
from outfold.storage.sql_names import identifier

_PROJECT = "dbt_project.yml"
_ADAPTERS = [dialect for dialect in SQL_DIALECTS if dialect != "postgresql"]  # by dbt's names for them
_NOTICE = "Written by `outfold export --dbt`, which replaces this file."
_NAMES_TOO_LONG = (
    "{{ exceptions.raise_compiler_error('PostgreSQL would cut an encoded name short. "
    "Give its feature a shorter `name`, and fit again.') }}"
)
_NO_LISTS = "{{ exceptions.raise_compiler_error('The SQL for ' ~ target.type ~ ' cannot pool these lists.') }}"
_CHECKS = {
    "every_row_is_kept": "(SELECT COUNT(*) FROM input_rows) = (SELECT COUNT(*) FROM encoded)",
    "current_version_has_every_feature": (
        """(SELECT COUNT(DISTINCT "r"."feature") FROM rates WHERE "r"."kind" = 'prior' AND is_asked) = asked"""
    ),
}


def write(folder: Path, serving: SqlRates, rates: str, source: str, dialect: str | None, keep_case: bool) -> Path:
    """Returns the models' folder. Without a `dialect`, each model holds all of them, and dbt picks its target's."""
    stem = re.sub(r"\W", "_", sql_names.table(source).name, flags=re.ASCII).lower()
    models = {name: f"{stem}_{name}" for name in ("rates", "encoded", "checks")}
    sources = {"rates": f"outfold_{stem}_rates", "rows": f"outfold_{stem}_rows"}
    references = [f"source('{name}', '{key}')" for key, name in sources.items()]
    references += [f"ref('{models[name]}')" for name in ("rates", "encoded")]

    dialects = [sql.checked(dialect)] if dialect else _ADAPTERS
    by_dialect = {}
    for each in dialects:
        if not dialect and each == "postgres" and sql_names.too_long_for_postgres(serving.added_names):
            by_dialect[each] = [_NAMES_TOO_LONG] * len(models)  # which stops no project on another warehouse
        elif not dialect and sql_lists.lacking(serving.header, each):
            by_dialect[each] = [_NO_LISTS] * len(models)
        else:
            by_dialect[each] = _queries(serving, each, references, keep_case)
    texts = {}
    for at, model in enumerate(models.values()):
        texts[f"{model}.sql"] = f"-- {_NOTICE}\n" + _by_target({each: by_dialect[each][at] for each in dialects})
    described = [_source(sources["rates"], "rates", rates, False), _source(sources["rows"], "rows", source, keep_case)]
    tests = [{"name": name, "data_tests": ["not_null"]} for name in _checks(serving)]
    properties = {"version": 2, "sources": described, "models": [{"name": models["checks"], "columns": tests}]}
    texts[f"{stem}.yml"] = f"# {_NOTICE}\n" + _yaml(properties)

    target = _place_in_project(folder)
    for name in texts:
        if (target / name).exists() and _NOTICE.encode() not in (target / name).read_bytes():
            raise OutfoldError(f"{target / name} exists, and outfold did not write it. Name another folder.")
    if target != folder and not (folder / _PROJECT).exists():
        files.write_text(folder / _PROJECT, _yaml({"name": "outfold", "profile": "outfold"}))
    for name, content in texts.items():
        files.write_text(target / name, content)
    return target


def _place_in_project(folder: Path) -> Path:
    """A folder inside a project takes the files itself. Any other is a project's root."""
    is_inside = any((above / _PROJECT).exists() for above in folder.resolve().parents)
    return folder if is_inside and not (folder / _PROJECT).exists() else folder / "models" / "outfold"


def _queries(serving: SqlRates, dialect: str, references: list[str], keep_case: bool) -> list[str]:
    """The three models. Tables go in under made-up names, which give way to dbt's references at the very end."""
    stand_ins = [f"T{uuid.uuid4().hex.upper()}" for _ in references]
    rates, rows, view, encoded = map(exp.to_table, stand_ins)
    queries = []
    for tree in (*serving.queries(dialect, Tables(rates, rows, view)), _checking(serving, rates, rows, encoded)):
        query = sql.written(tree, dialect, keep_case).replace("{", "{{ '{' }}")  # users' text is never a template
        for stand_in, reference in zip(stand_ins, references, strict=True):
            query = query.replace(stand_in, f"{{{{ {reference} }}}}")
        queries.append(query)
    return queries


def _by_target(queries: dict[str, str]) -> str:
    if len(queries) == 1:
        return f"{next(iter(queries.values()))}\n"
    branches = "".join(f"{{% elif target.type == '{name}' %}}\n{query}\n" for name, query in queries.items())
    otherwise = (
        "{% else %}\n{{ exceptions.raise_compiler_error('outfold has no SQL for ' ~ target.type) }}\n{% endif %}\n"
    )
    return branches.replace("elif", "if", 1) + otherwise


def _checks(serving: SqlRates) -> list[str]:
    return [*_CHECKS][: 1 if serving.version else 2]


def _checking(serving: SqlRates, rates: exp.Table, rows: exp.Table, encoded: exp.Table) -> exp.Select:
    """One row, whose columns are null where a check fails."""

    parts: dict[str, exp.Expr]
    parts = {
        "input_rows": rows,
        "encoded": encoded,
        "rates": sql.rows_of_version(rates, None).subquery(identifier("r")),
    }
    parts |= {"is_asked": has("r", "feature", *serving.header.m), "asked": exp.Literal.number(len(serving.header.m))}
    checks = [f"CASE WHEN {_CHECKS[name]} THEN 1 END AS {name}" for name in _checks(serving)]
    return filled(f"SELECT {', '.join(checks)}", None, **parts)


def _source(name: str, key: str, written: str, keep_case: bool) -> dict[str, Any]:
    table = sql_names.table(written)
    parts = [part.name for part in table.parts]
    if any(re.search(r"""[{}"`'\\]""", part) for part in parts):
        raise OutfoldError(
            f"dbt would read the braces or quotes in {written!r} as code. Give the table a plainer name."
        )
    source: dict[str, Any] = {"name": name, "schema": table.db or "{{ target.schema }}"}
    if table.catalog:
        source["database"] = table.catalog
    if not all(re.fullmatch(r"\w+", part) for part in parts):
        source["quoting"] = dict.fromkeys(["database", "schema", "identifier"], True)
    elif keep_case:  # only the parts that were given, and not those of dbt's target
        source["quoting"] = dict.fromkeys(["database", "schema", "identifier"][-len(parts) :], True)
    return source | {"tables": [{"name": key, "identifier": table.name}]}


def _yaml(content: dict[str, Any]) -> str:
    yaml = YAML()
    yaml.version = (1, 1)  # dbt's, in which a bare `no` is not text
    yaml.dump(content, written := io.StringIO())
    return written.getvalue()
