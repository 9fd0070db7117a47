"""CSV as people save it: the clean file's result, or a message with the cause and the option."""

import gzip
from datetime import date, datetime, timezone

import pytest

from outfold import OutfoldError, Spec
from outfold.jobs import reading
from outfold.jobs.job import Job
from outfold.jobs.roles import Roles
from outfold.storage.location import Location
from tests.frames import table

SPEC = Spec(
    target="y",
    task="binary",
    features=["shop"],
    weight="w",
    scheme={"kind": "as_of", "time": "t", "delay": "0s", "refresh": "0s"},
)
CLEAN = 'shop,y,w,t,note\n007,1,1.5,2025-03-01 10:00:00,"a\nb"\n'
CLEAN += ',0,2,2025-03-13 00:00:00,é\n7,,0.25,2025-03-02 00:00:00,"say ""x"""\n'
slow = pytest.mark.slow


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


def roles(**keys):
    return Roles.of(Spec(**{"target": "y", "task": "binary", "features": ["m"], "id": "id"} | keys))


@pytest.fixture
def read(spark, tmp_path):
    """Saves the content as a file, and gives the rows that a job reads from it."""

    def save_and_read(content, roles=None, name="sales.csv", **csv):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        job = Job(csv=csv, row_numbers="row")
        return table(reading.read(spark, Location.of(tmp_path / name), job, roles or Roles.of(SPEC)), by="row")

    return save_and_read


def values(rows, name):
    return [row[name] for row in rows]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("sales.csv", CLEAN, {}),
        ("sales.csv", EXCEL, {"encoding": "utf-8-sig"}),
        ("sales.tsv.gz", gzip.compress(R.encode()), {"null_values": ["NA"]}),
        ("sales.csv", DAY_FIRST.encode("latin-1"), {"encoding": "latin-1"}),
        (
            "sales.csv",
            CLEAN.replace("2025-03-", "0325").encode("cp1252"),
            {"time_format": "MMyydd HH:mm:ss", "encoding": "windows-1252"},
        ),
        ("sales.csv", CLEAN.replace(",", ", ").replace("-", "/").replace(" 00:00:00", ""), {}),
    ],
    ids=["clean", "Excel in Germany", "R, tabs, gzip", "Latin-1, day first", "own pattern", "spaces, slashes"],
)
def test_a_csv_gives_the_clean_files_rows(read, name, content, options):
    assert read(content, name=name, **options) == EXPECTED


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (R, "'shop' holds 'NA'.*csv.null_values"),
        (DAY_FIRST.replace("13/", "12/"), "'01/03/2025 10:00:00'.*csv.time_format"),
        (CLEAN.encode("cp1252"), "not UTF-8.*csv.encoding"),
        (CLEAN.encode("utf-16"), "not UTF-8.*csv.encoding"),
        (CLEAN.replace("007", "7.0"), "'7.0'.*csv.whole"),
        (CLEAN.replace("007", "1998.0").replace("\n7,", "\n2000.4,"), "'1998.0'.*csv.whole"),
        (CLEAN.replace("007", "1998.0").replace("\n7,", "\nunknown,"), "'1998.0'.*csv.whole"),
        (CLEAN.replace("1.5", '"1,500"').replace("0.25", "3"), "'1,500'.*csv.decimal"),
        (CLEAN + "Total,3\n", "row 4 .*5 fields"),
        (CLEAN + "Total,1,3.75,,\n", "row 4 .*totals"),
        (CLEAN.partition("\n")[2], "Add a header"),
    ],
    ids=[
        "NA",
        "dates",
        "cp1252",
        "UTF-16",
        "7.0 beside 7",
        "a fraction",
        "a word",
        "1,500",
        "footer",
        "totals",
        "no header",
    ],
)
def test_an_ambiguous_or_broken_csv_names_the_cause_and_the_option(read, content, words):
    with pytest.raises(OutfoldError, match=words):
        read(content)


def thousand_rows(changed, line="{id},{y},shop {id}", header="id,y,m"):
    rows = [changed.get(index, line.format(id=index, y=index % 2)) for index in range(1_000)]
    return "\n".join([header, *rows])


@pytest.mark.parametrize(
    "content",
    [
        thousand_rows({10: '10,0,"Joe'}),
        thousand_rows({10: '10,0,"Joe', 899: '899,1,TV 40"'}).replace("\n", "\r\n") + "\r\n",
        thousand_rows({10: '10,"Joe,0', 11: '11,TV 40",1'}, "{id},shop,{y}", "id,m,y"),
        pytest.param(thousand_rows({10: '10,0,"Joe'}, '{id},{y},"shop, inc"'), marks=slow),
        pytest.param(thousand_rows({10: '"Joe,no', 12: '40",no'}, "shop,yes", "m,y"), marks=slow),
        pytest.param(thousand_rows({10: '10,0,"Joe'}).partition("\n11,")[0] + "\n", marks=slow),
    ],
    ids=["to the end", "closed much later", "closed in the next row", "among quoted fields", "only text", "last row"],
)
def test_a_stray_quote_is_refused_with_its_line(read, content):
    with pytest.raises(OutfoldError, match=r'(row 11|a row) of sales.csv, on line 12, opens a quote.*"Joe'):
        read(content, roles())


def test_quotes_can_be_plain_text(read):
    rows = read(thousand_rows({10: '10,0,"Joe', 899: '899,1,TV 40"'}), roles(), quote="none")
    assert len(rows) == 1_000
    assert {'"Joe', 'TV 40"'} <= {*values(rows, "m")}


def test_text_of_several_lines_is_no_stray_quote(read):
    notes = ["12 Main St\nSpringfield, IL, USA", "Dear Jo,\n\n1, 2, and 3\nbye", "a,b\nc,d,e", "ends so\n", "x"]
    content = "id,y,m\n" + "".join(f'{index},1,"{note}"\n' for index, note in enumerate(notes))
    assert values(read(content, roles()), "m") == notes


@slow
def test_a_field_that_holds_rows_can_be_vouched_for(read):
    assert values(read('id,y,m\n1,0,"a\n2,1,b"\n', roles(), multiline=True), "m") == ["a\n2,1,b"]


@pytest.mark.parametrize(
    ("content", "task"),
    [
        ("m,y\na,100\nb,200\nTotal,300\n", "regression"),
        pytest.param("m,y\na,-100\nb,200\nTotal,100\n", "regression", marks=slow),
        pytest.param('y,m\n"1,5",a\n2,b\n"3,5",Summe\n', "regression", marks=slow),
        pytest.param("m,y\na,100\nb,200\n,300\n", "regression", marks=slow),
        pytest.param("m,y\na,red\nb,blue\nGrand Total,2\n", "multiclass", marks=slow),
    ],
)
def test_a_last_row_of_totals_is_refused(read, content, task):
    with pytest.raises(OutfoldError, match=r"row 3 of sales\.csv looks like a row of totals"):
        read(content, roles(task=task))


def test_a_firm_called_total_may_come_last(read):
    assert values(read("m,y\nBP,1\nEsso,1\nShell,0\nTotal,1\n", roles()), "m") == ["BP", "Esso", "Shell", "Total"]


def test_a_column_that_the_job_does_not_use_is_typed_only_if_no_value_changes(read, capsys):
    altered = {
        "phone": ["+4912345", "+4954321"],
        "release": ["1.10", "1.1"],
        "allergy": ["None", "3"],
        "code": ["12e3", "1E5"],
        "long": ["12345678901234567", "0.5"],
        "padded": [" 5", "6"],
        "cases": ["TRUE", "true"],
        "zoned": ["2025-03-01T10:00:00+02:00", "2025-03-01T10:00:00Z"],
        "no day": ["2025-02-30", "2025-03-01"],
    }
    typed = {
        "count": {"-3": -3, "": None},
        "share": {"0.30000000000000004": 0.1 + 0.2, "1e-05": 1e-5},
        "flag": {"True": True, "False": False},
        "day": {"2025-03-01": date(2025, 3, 1), "": None},
        "seen": {"2025-03-01 10:00:00": at(1, 10), "2025-03-02T00:00:00Z": at(2)},
        "price": {"1.10": 1.1, "NA": None},
    }
    columns = {"m": ["a", "b"], **altered, **typed}
    content = "\n".join(map(",".join, [columns, *zip(*columns.values(), strict=True)]))
    rows = read(content, roles(), numbers=["price"])
    assert {name: values(rows, name) for name in altered} == altered
    assert {name: values(rows, name) for name in typed} == {name: [*typed[name].values()] for name in typed}
    said = capsys.readouterr().err
    assert "Kept as text, as numbers would alter them: 'phone', 'release', 'allergy'" in said
    assert "Read 2 rows from 1 file." in said


def test_a_values_key_does_not_depend_on_the_other_rows(read):
    content = "id,g,m,k\n7.0,7.0,True,True\n8.0,x,FALSE,Unknown\n9.0,1.5,None,None\n"
    rows = read(content, roles(features=["m", "k"], scheme={"kind": "kfold", "group": "g"}))
    assert values(rows, "m") == ["true", "false", "None"]
    assert values(rows, "k") == ["true", "Unknown", "None"]
    assert values(rows, "id") == ["7", "8", "9"]
    assert values(rows, "g") == ["7", "x", "1.5"]


def test_a_name_such_as_2_0_among_words_is_text(read):
    assert values(read("m,y\nlite,1\n2.0,0\npro,1\n", roles()), "m") == ["lite", "2.0", "pro"]


def test_a_feature_that_is_also_the_time_is_read_alike_in_serving(read):
    serving = Roles.in_serving(SPEC.replace(features=["shop", "t"]))
    rows = read(CLEAN.replace("1.5", "heavy"), serving)
    assert values(rows, "t") == values(EXPECTED, "t")
    assert values(rows, "w") == ["heavy", "2", "0.25"]


def test_a_class_called_none_is_never_taken_for_a_missing_label(read):
    content = "m,y\na,1\nb,None\nc,2\n"
    with pytest.raises(OutfoldError, match=r"'y' holds 'None'.*csv.null_values"):
        read(content, roles(task="multiclass"))
    assert values(read(content, roles(task="multiclass", classes=["1", "2", "None"])), "y") == ["1", "None", "2"]


@slow
@pytest.mark.parametrize(
    ("labels", "keys", "options", "expected"),
    [
        (["1", "None", "2"], {}, {"null_values": []}, ["1", "None", "2"]),
        (["1", "None", "2"], {}, {"null_values": ["None"]}, [1, None, 2]),
        (["1", "None", "2"], {"classes": [1, 2]}, {}, [1, None, 2]),
        (["Low", "None"], {}, {}, ["Low", "None"]),
        (["True", "False"], {"classes": ["True", "False", "Unknown"]}, {}, ["True", "False"]),
    ],
)
def test_the_options_or_the_classes_say_what_a_label_is(read, labels, keys, options, expected):
    content = "m,y\n" + "".join(f"a,{label}\n" for label in labels)
    assert values(read(content, roles(task="multiclass", **keys), **options), "y") == expected
