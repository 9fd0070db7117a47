"""Files as people save them: the clean file's result, or a message with the cause and the option."""

import gzip
from datetime import datetime, timezone

import pandas as pd
import pytest

from outfold import OutfoldError, Spec
from outfold.jobs import reading
from outfold.jobs.csv_types import Roles
from outfold.jobs.job import Job
from outfold.storage.location import Location
from tests.frames import table

SPEC = Spec(
    target="y", task="binary", features=["shop"], weight="w", scheme={"kind": "as_of", "time": "t", "delay": "0s"}
)
CLEAN = 'shop,y,w,t,note\n007,1,1.5,2025-03-01 10:00:00,"a\nb"\n'
CLEAN += ',0,2,2025-03-13 00:00:00,é\n7,,0.25,2025-03-02 00:00:00,"say ""x"""\n'


def at(day, hour=0):
    return datetime(2025, 3, day, hour, tzinfo=timezone.utc)


EXPECTED = [
    {"shop": "007", "y": 1, "w": 1.5, "t": at(1, 10), "note": "a\nb", "row": "sales:1"},
    {"shop": None, "y": 0, "w": 2.0, "t": at(13), "note": "é", "row": "sales:2"},
    {"shop": "7", "y": None, "w": 0.25, "t": at(2), "note": 'say "x"', "row": "sales:3"},
]
EXCEL = "\ufeffSales in March;;;;\r\n;;;;\r\n" + CLEAN.replace(",", ";").replace(".", ",").replace(
    '"\n;0', '"\n;;;;\n\n;0'
).replace(";1;", ";Yes;").replace(";0;", ";No;").replace('"\n', '"\r\n')
R = CLEAN.replace(",", "\t").replace("\n\t0", "\nNA\tFALSE").replace("\t1\t", "\tTRUE\t").replace("\t\t", "\tNA\t")
DAY_FIRST = (
    CLEAN.replace("2025-03-01", "01/03/2025").replace("2025-03-13", "13/03/2025").replace("2025-03-02", "02/03/2025")
)


def read(spark, path, **csv):
    return table(reading.read(spark, Location.of(path), Job(csv=csv, row_numbers="row"), Roles.of(SPEC)), by="row")


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("sales.csv", CLEAN.encode(), {}),
        ("sales.csv", EXCEL.encode(), {}),
        ("sales.tsv.gz", gzip.compress(R.encode()), {"null_values": ["NA"]}),
        ("sales.csv", DAY_FIRST.encode("cp1252"), {"encoding": "windows-1252"}),
        ("sales.csv", CLEAN.replace("2025-03-", "0325").encode(), {"time_format": "MMyydd HH:mm:ss"}),
        ("sales.csv", CLEAN.replace(",", ", ").replace("-", "/").replace(" 00:00:00", "").encode(), {}),
    ],
    ids=["clean", "Excel in Germany", "R, tabs, gzip", "Windows, day first", "own pattern", "spaces, slashes"],
)
def test_a_csv_gives_the_clean_files_rows(spark, tmp_path, name, content, options):
    (tmp_path / name).write_bytes(content)
    assert read(spark, tmp_path / name, **options) == EXPECTED


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (R.encode(), "'shop' holds 'NA'.*csv.null_values"),
        (DAY_FIRST.replace("13/", "12/").encode(), "'01/03/2025 10:00:00'.*csv.time_format"),
        (CLEAN.encode("cp1252"), "not UTF-8.*csv.encoding"),
        (CLEAN.encode("utf-16"), "not UTF-8.*csv.encoding"),
        (CLEAN.replace("007", "8.0").replace("\n7,", "\n7.0,").encode(), "'8.0'.*csv.whole"),
        (CLEAN.replace("1.5", '"1,500"').replace("0.25", "3").encode(), "'1,500'.*csv.decimal"),
        ((CLEAN + "Total,3\n").encode(), "row 4 .*5 fields"),
        ((CLEAN + "Total,1,3.75,,\n").encode(), "row 4 .*totals"),
        (CLEAN.replace('"a\nb"', '"a').replace('"say ""x"""', "x").encode(), "row 1 .*never closes"),
        (CLEAN.partition("\n")[2].encode(), "Add a header"),
    ],
    ids=["NA", "dates", "cp1252", "UTF-16", "7.0", "1,500", "footer", "totals", "open quote", "no header"],
)
def test_an_ambiguous_or_broken_csv_names_the_cause_and_the_option(spark, tmp_path, content, words):
    (tmp_path / "sales.csv").write_bytes(content)
    with pytest.raises(OutfoldError, match=words):
        read(spark, tmp_path / "sales.csv")


def test_every_file_in_a_folder_needs_the_same_header(spark, tmp_path):
    (tmp_path / "a.csv").write_text("shop,y\n7.0,1\n")
    (tmp_path / "b.csv").write_text("Export\nshop,y\n8.0,0\n")
    assert read(spark, tmp_path, whole=["shop"]) == [
        {"shop": "7", "y": 1, "row": "a:1"},
        {"shop": "8", "y": 0, "row": "b:1"},
    ]
    (tmp_path / "c.csv").write_text("y,shop\n1,9\n")
    with pytest.raises(OutfoldError, match="lacks the header"):
        read(spark, tmp_path)


def test_parquet_from_pandas_with_nanoseconds_and_categories(spark, tmp_path):
    rows = pd.DataFrame(EXPECTED).drop(columns="row").astype({"shop": "category", "y": "Int64"})
    (folder := tmp_path / "export [1] 100%").mkdir()
    rows.assign(t=rows["t"].dt.tz_localize(None).dt.as_unit("ns")).to_parquet(folder / "sales.parquet")
    assert read(spark, folder) == EXPECTED
