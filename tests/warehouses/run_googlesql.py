"""Runs `view.sql` and `join.sql` on the Parquet files of each folder `case_*`, in GoogleSQL's own engine.

Every table is in the dataset `ml`. It runs in the emulator's own environment, and writes `rows.json`.
"""

import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from zetasql import types
from zetasql.api import CatalogBuilder, PreparedQuery, Value

# These ignore case, as under a dataset's default collation. The engine stops at a comparison that still has one.
COLLATED = ("level", "k", "j", "state", "city", "title", "path")


def type_of(arrow):
    if pa.types.is_list(arrow):
        return f"ARRAY<{type_of(arrow.value_type)}>"
    if pa.types.is_timestamp(arrow):
        return "TIMESTAMP" if arrow.tz else "DATETIME"
    return {"double": "FLOAT64", "int32": "INT64", "date32[day]": "DATE"}.get(str(arrow), str(arrow).upper())


def literal(value):
    if value is None:
        return "NULL"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, bool | int):
        return str(value)
    return json.dumps(str(value), ensure_ascii=False)


def as_query(rows):
    """The rows as a literal, in which each value has its column's type."""
    records = []
    for row in rows.to_pylist():
        values = [f"CAST({literal(row[field.name])} AS {type_of(field.type)})" for field in rows.schema]
        records.append(f"({', '.join(values)})")
    columns = ", ".join(f"`{field.name}` {type_of(field.type)}" for field in rows.schema)
    selected = []
    for field in rows.schema:
        name = f"`{field.name}`"
        selected.append(
            f"COLLATE({name}, 'und:ci') AS {name}" if field.name in COLLATED and field.type == pa.string() else name
        )
    return f"SELECT {', '.join(selected)} FROM UNNEST(ARRAY<STRUCT<{columns}>>[{', '.join(records)}])"


def whole_query(case):
    """The engine has no DDL, so the tables and the view are named in a WITH."""
    named = {file.stem: as_query(pq.read_table(file)) for file in case.glob("*.parquet")}
    view = re.fullmatch(r"(?s)CREATE OR REPLACE VIEW `ml`.`(\w+)` AS\s(.*)", (case / "view.sql").read_text())
    named[view[1]] = view[2]
    tables = ", ".join(f"`{name}` AS ({query})" for name, query in named.items())
    join = (case / "join.sql").read_text()
    return f"WITH {tables} SELECT TO_JSON_STRING(found) FROM ({join}) AS found".replace("`ml`.", "")


language = types.LanguageOptions.maximum_features()
language.product_mode = types.ProductMode.PRODUCT_EXTERNAL  # BigQuery's types, and none of Google's internal ones
language.enabled_language_features.append(types.LanguageFeature.FEATURE_COLLATION_SUPPORT)
functions = types.ZetaSQLBuiltinFunctionOptions(language_options=language)
options = types.AnalyzerOptions(language_options=language, default_timezone="Asia/Tokyo")
catalog = CatalogBuilder("dummy").with_builtin_functions(functions).build()

for case in Path().glob("case_*"):
    builder = PreparedQuery.builder().set_analyzer_options(options).set_catalog(catalog)
    with builder.set_sql(whole_query(case)).prepare() as prepared:
        found = prepared.execute().content.table_data.row
    (case / "rows.json").write_text(f"[{', '.join(Value(row.cell[0]).get_string() for row in found)}]")
