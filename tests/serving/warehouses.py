"""Arrow tables into PostgreSQL."""

from psycopg import sql

_TYPES = {
    "string": "text",
    "double": "float8",
    "int64": "bigint",
    "list<item: int64>": "bigint[]",
    "int32": "int",
    "bool": "boolean",
    "date32[day]": "date",
    "timestamp[us]": "timestamp",
    "timestamp[us, tz=UTC]": "timestamptz",
}


def load_into_postgres(cursor, name, rows):
    columns = [sql.Identifier(field.name) + sql.SQL(f" {_TYPES[str(field.type)]}") for field in rows.schema]
    cursor.execute(sql.SQL("CREATE TABLE {} ({})").format(sql.Identifier(name), sql.SQL(", ").join(columns)))
    with cursor.copy(f"COPY {name} FROM STDIN") as copy:
        for row in rows.to_pylist():
            copy.write_row([*row.values()])
