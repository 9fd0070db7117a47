"""The warehouse SQL as files of a dbt project: its sources, three models, and their tests."""

import io
import re
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from sqlglot import exp

from outfold.core.errors import OutfoldError
from outfold.core.names import SQL_DIALECTS
from outfold.sinks import sql, sql_dialects
from outfold.sinks.sql import SqlRates
from outfold.storage import files, sql_names

_PROJECT = "dbt_project.yml"
_ADAPTERS = [dialect for dialect in SQL_DIALECTS if dialect != "postgresql"]  # by dbt's names for them
_NOTICE = "Written by `outfold export --dbt`, which replaces this file."


def write(folder: Path, serving: SqlRates, rates: str, source: str, dialect: str | None, keep_case: bool) -> Path:
    """Returns the models' folder. Without a `dialect`, each model holds all of them, and dbt picks its target's."""
    stem = re.sub(r"\W", "_", sql_names.table(source).name, flags=re.ASCII).lower()
    models = {name: f"{stem}_{name}" for name in ("rates", "encoded", "checks")}
    sources = {"rates": f"outfold_{stem}_rates", "rows": f"outfold_{stem}_rows"}
    references = {
        "rates": f"source('{sources['rates']}', 'rates')",
        "source": f"source('{sources['rows']}', 'rows')",
        "served": f"ref('{models['rates']}')",
        "encoded": f"ref('{models['encoded']}')",
    }
    checks = _checks(serving)
    if dialect:
        queries = _queries(serving, sql.checked(dialect), checks, references, keep_case)
    else:
        by_adapter = {}
        for adapter in _ADAPTERS:
            try:
                by_adapter[adapter] = _queries(serving, adapter, checks, references, keep_case)
            except OutfoldError as refusal:  # which must stop no project on another warehouse
                by_adapter[adapter] = [f"{{{{ exceptions.raise_compiler_error({str(refusal)!a}) }}}}"] * len(models)
        queries = [*map(_by_target, zip(*by_adapter.values(), strict=True))]
    texts = {f"{model}.sql": f"-- {_NOTICE}\n{query}\n" for model, query in zip(models.values(), queries, strict=True)}
    described = [_source(sources["rates"], "rates", rates, False), _source(sources["rows"], "rows", source, keep_case)]
    tests = [{"name": name, "data_tests": ["not_null"]} for name in checks]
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


def _queries(
    serving: SqlRates, dialect: str, checks: Mapping[str, str], references: Mapping[str, str], keep_case: bool
) -> list[str]:
    """The three models. Tables go in under made-up names, which give way to dbt's references at the very end."""
    stand_ins = {name: exp.to_table(f"T{uuid.uuid4().hex.upper()}") for name in references}
    checking = ", ".join(f"CASE WHEN {holds} THEN 1 END AS {name}" for name, holds in checks.items())
    queries = []
    for statement in (*serving.queries(dialect), f"SELECT {checking}"):
        # Users' text is never a template.
        query = sql.written(statement, dialect, stand_ins, keep_case).replace("{", "{{ '{' }}")
        for name, reference in references.items():
            query = query.replace(stand_ins[name].name, f"{{{{ {reference} }}}}")
        queries.append(query)
    return queries


def _by_target(queries: Sequence[str]) -> str:
    """From one for each of the adapters."""
    branches = [f"if target.type == '{name}' %}}\n{query}\n" for name, query in zip(_ADAPTERS, queries, strict=True)]
    refusal = "{{ exceptions.raise_compiler_error('outfold has no SQL for ' ~ target.type) }}"
    return f"{{% {'{% el'.join(branches)}{{% else %}}\n{refusal}\n{{% endif %}}"


def _checks(serving: SqlRates) -> dict[str, str]:
    """Each is a column of one row, which is null unless the condition holds."""
    checks = {"every_row_is_kept": "(SELECT COUNT(*) FROM source) = (SELECT COUNT(*) FROM encoded)"}
    features = serving.header.plan.aggregates
    if not serving.version:
        checks["current_version_has_every_feature"] = f"""(
            SELECT COUNT(DISTINCT r.feature) FROM ({sql.rows_of_version()}) AS r
            WHERE r.kind = 'prior' AND r.feature IN ({sql_dialects.texts(features)})
        ) = {len(features)}"""
    return checks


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
