"""The warehouse SQL as files of a dbt project: its sources, three models, and their tests."""

import io
import re
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from sqlglot import exp

from outfold.core.errors import OutfoldError
from outfold.core.names import SQL_DIALECTS
from outfold.sinks import sql, sql_dialects
from outfold.sinks.sql import SqlRates
from outfold.storage import files, sql_names

_Sql = dict[str, str]  # pieces of it, by name

_PROJECT = "dbt_project.yml"
_ADAPTERS = [dialect for dialect in SQL_DIALECTS if dialect != "postgresql"]  # by dbt's names for them
_PARTS = ("database", "schema", "identifier")
_NOTICE = "Written by `outfold export --dbt`, which replaces this file."


def write(folder: Path, serving: SqlRates, rates: str, source: str, dialect: str | None, keep_case: bool) -> Path:
    """Returns the models' folder. Without a `dialect`, each model holds all of them, and dbt picks its target's."""
    stem = re.sub(r"\W", "_", sql_names.table(source).name, flags=re.ASCII).lower()
    models = [f"{stem}_rates", f"{stem}_encoded", f"{stem}_checks"]
    references = {
        "rates": f"source('outfold_{stem}_rates', 'rates')",
        "source": f"source('outfold_{stem}_rows', 'rows')",
        "served": f"ref('{stem}_rates')",
        "encoded": f"ref('{stem}_encoded')",
    }
    checks = _checks(serving)
    queries_for = partial(_queries, serving, checks, references, keep_case)
    queries = queries_for(sql.checked(dialect)) if dialect else _by_target(queries_for)
    texts = {f"{model}.sql": f"-- {_NOTICE}\n{query}\n" for model, query in zip(models, queries, strict=True)}
    sources = [_source(stem, "rates", rates, False), _source(stem, "rows", source, keep_case)]
    tests = [{"name": name, "data_tests": ["not_null"]} for name in checks]
    properties = {"version": 2, "sources": sources, "models": [{"name": f"{stem}_checks", "columns": tests}]}
    texts[f"{stem}.yml"] = f"# {_NOTICE}\n" + _yaml(properties)

    # A folder inside a project takes the files itself. Any other is a project's root.
    is_root = (folder / _PROJECT).exists()
    is_inside = not is_root and any((above / _PROJECT).exists() for above in folder.resolve().parents)
    target = folder if is_inside else folder / "models/outfold"
    for name in texts:
        if (target / name).exists() and _NOTICE.encode() not in (target / name).read_bytes():
            raise OutfoldError(f"{target / name} exists, and outfold did not write it. Name another folder.")
    if not (is_root or is_inside):
        files.write_text(folder / _PROJECT, _yaml({"name": "outfold", "profile": "outfold"}))
    for name, content in texts.items():
        files.write_text(target / name, content)
    return target


def _queries(serving: SqlRates, checks: _Sql, references: _Sql, keep_case: bool, dialect: str) -> list[str]:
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


def _by_target(queries_for: Callable[[str], list[str]]) -> list[str]:
    """Each model with a branch for each adapter."""
    models, opening = ["", "", ""], "if"
    for adapter in _ADAPTERS:
        try:
            queries = queries_for(adapter)
        except OutfoldError as refusal:  # which must stop no project on another warehouse
            queries = [f"{{{{ exceptions.raise_compiler_error({str(refusal)!a}) }}}}"] * len(models)
        for index, query in enumerate(queries):
            models[index] += f"{{% {opening} target.type == '{adapter}' %}}\n{query}\n"
        opening = "elif"
    unknown = "{{ exceptions.raise_compiler_error('outfold has no SQL for ' ~ target.type) }}"
    return [f"{model}{{% else %}}\n{unknown}\n{{% endif %}}" for model in models]


def _checks(serving: SqlRates) -> _Sql:
    """Each is a column of one row, which is null unless the condition holds."""
    checks = {"every_row_is_kept": "(SELECT COUNT(*) FROM source) = (SELECT COUNT(*) FROM encoded)"}
    features = serving.header.plan.aggregates
    if not serving.version:
        checks["current_version_has_every_feature"] = f"""(
            SELECT COUNT(DISTINCT r.feature) FROM ({sql.rows_of_version()}) AS r
            WHERE r.kind = 'prior' AND r.feature IN ({sql_dialects.texts(features)})
        ) = {len(features)}"""
    return checks


def _source(stem: str, key: str, written: str, keep_case: bool) -> dict[str, Any]:
    table = sql_names.table(written)
    parts = [part.name for part in table.parts]
    if any(re.search(r"""[{}"`'\\]""", part) for part in parts):
        raise OutfoldError(
            f"dbt would read the braces or quotes in {written!r} as code. Give the table a plainer name."
        )
    source: dict[str, Any] = {"name": f"outfold_{stem}_{key}", "schema": table.db or "{{ target.schema }}"}
    if table.catalog:
        source["database"] = table.catalog
    if not all(re.fullmatch(r"\w+", part) for part in parts):
        source["quoting"] = dict.fromkeys(_PARTS, True)
    elif keep_case:  # only the parts that were given, and not those of dbt's target
        source["quoting"] = dict.fromkeys(_PARTS[-len(parts) :], True)
    return source | {"tables": [{"name": key, "identifier": table.name}]}


def _yaml(content: dict[str, Any]) -> str:
    yaml = YAML()
    yaml.version = (1, 1)  # dbt's, in which a bare `no` is not text
    yaml.dump(content, written := io.StringIO())
    return written.getvalue()
