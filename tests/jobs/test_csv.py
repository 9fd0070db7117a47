"""CSV as people save it: the clean file's result, or a message with the cause and the option."""

import gzip
from datetime import date, datetime, timezone
from functools import partial

import pytest

from outfold import OutfoldError, Spec
from outfold.jobs import in_process, reading
from outfold.jobs.job import Job
from outfold.jobs.readers import csv_text
from outfold.jobs.roles import Roles
from outfold.sessions import EMBEDDED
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
def read(tmp_path):
    """Saves the content as a file, and gives the rows that a job reads from it."""

    def save_and_read(content, roles=None, name="sales.csv", session=EMBEDDED, **csv):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        job = Job(csv=csv, row_numbers="row")
        rows = reading.read(session, Location.of(tmp_path / name), job, roles or Roles.of(SPEC))
        records = table(rows.frame(), by="row")
        assert rows.count == len(records)
        return records

    return save_and_read


@pytest.fixture
def read_large(read, spark, monkeypatch):
    """The same on Spark, as if the file were too large for the driver."""
    monkeypatch.setattr("outfold.jobs.on_spark.reader.MOST_ON_DRIVER", 0)
    return partial(read, session=spark)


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
        thousand_rows({10: '10,0,"Joe'}, '{id},{y},"shop, inc"'),
        thousand_rows({10: '"Joe,no', 12: '40",no'}, "shop,yes", "m,y"),
        thousand_rows({10: '10,0,"Joe'}).partition("\n11,")[0] + "\n",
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


def test_a_field_that_holds_rows_can_be_vouched_for(read):
    assert values(read('id,y,m\n1,0,"a\n2,1,b"\n', roles(), multiline=True), "m") == ["a\n2,1,b"]


@pytest.mark.parametrize(
    ("content", "task"),
    [
        ("m,y\na,100\nb,200\nTotal,300\n", "regression"),
        ("m,y\na,-100\nb,200\nTotal,100\n", "regression"),
        ('y,m\n"1,5",a\n2,b\n"3,5",Summe\n', "regression"),
        ("m,y\na,100\nb,200\n,300\n", "regression"),
        ("m,y\na,red\nb,blue\nGrand Total,2\n", "multiclass"),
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
    serving = Roles.of(SPEC.replace(features=["shop", "t"])).in_serving()
    rows = read(CLEAN.replace("1.5", "heavy"), serving)
    assert values(rows, "t") == values(EXPECTED, "t")
    assert values(rows, "w") == ["heavy", "2", "0.25"]


def test_a_class_called_none_is_never_taken_for_a_missing_label(read):
    content = "m,y\na,1\nb,None\nc,2\n"
    with pytest.raises(OutfoldError, match=r"'y' holds 'None'.*csv.null_values"):
        read(content, roles(task="multiclass"))
    assert values(read(content, roles(task="multiclass", classes=["1", "2", "None"])), "y") == ["1", "None", "2"]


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


@pytest.mark.parametrize(
    ("written", "weights"),
    [
        (["2 013,52", "7,5"], [2013.52, 7.5]),
        (["1\u00a0002\u00a0013,520", "7"], [1002013.52, 7]),
        (["2\u202f013", "+7"], [2013, 7]),
        (["2'013.52", "7"], [2013.52, 7]),
        (["2.013,52", "1e3"], [2013.52, 1000]),
    ],
)
def test_thousands_may_be_set_apart_by_a_space_or_an_apostrophe(read, written, weights):
    content = "m;y;w\n" + "".join(f"a;1;{weight}\n" for weight in written)
    assert values(read(content, roles(weight="w")), "w") == weights


def test_a_backslash_may_escape_quotes_and_stays_elsewhere(read):
    content = 'm,y\n"say \\"x\\"",1\nC:\\data,0\n"ends \\\\",1\n'
    assert values(read(content, roles(), escape="\\"), "m") == ['say "x"', "C:\\data", "ends \\"]


def test_an_escape_counts_only_in_quoted_fields(read):
    lines = ["y,m", r"1,\\host\share", r"0,5\" nail", r'1,"two', r'\"lines\""', r"0,\\host"]
    levels = [r"\\host\share", r"5\" nail", 'two\n"lines"', r"\\host"]
    assert values(read("\n".join(lines), roles(), escape="\\"), "m") == levels


@pytest.mark.parametrize(
    ("written", "pattern"),
    [
        ("13 Mar 2025 2:00", None),
        ("3/13/25 02:00 AM", "M/d/yy hh:mm a"),
        ("13.03.2025T04:00:00.000+02:00", "dd.MM.yyyy'T'HH:mm:ss.SSSXXX"),
        ("2025-03-13 02:00:00 UTC", None),
    ],
)
def test_a_time_is_read_by_its_pattern(read, written, pattern):
    assert values(read(f"shop,y,w,t\na,1,1,{written}\n", time_format=pattern), "t") == [at(13, 2)]


@pytest.mark.parametrize(
    ("written", "pattern"),
    [("31.12.99 23:00", "dd.MM.yy HH:mm"), ("129931 23", "MMyydd HH"), ("31 Dec 99 18:00-05:00", "d MMM yy HH:mmXXX")],
)
def test_a_year_of_two_digits_is_in_this_century(read, written, pattern):
    rows = read(f"shop,y,w,t\na,1,1,{written}\n", time_format=pattern)
    assert values(rows, "t") == [datetime(2099, 12, 31, 23, tzinfo=timezone.utc)]


@pytest.mark.parametrize("written", ["30/02/2025", "now"])
def test_a_day_that_does_not_exist_is_no_time(read, written):
    with pytest.raises(OutfoldError, match=f"'{written}', which is no time"):
        read(f"shop,y,w,t\na,1,1,{written}\n", time_format="dd/MM/yyyy")


@pytest.mark.parametrize(
    ("whole", "short", "pattern"),
    [("01032025", "1032025", "ddMMyyyy"), ("1 Mar 2025 0000", "1 Mar 2025 130", "d MMM yyyy HHmm")],
)
def test_a_time_that_has_lost_a_leading_zero_is_not_guessed(read, whole, short, pattern):
    assert values(read(f"shop,y,w,t\na,1,1,{whole}\n", time_format=pattern), "t") == [at(1)]
    with pytest.raises(OutfoldError, match=f"'{short}', which is no time"):
        read(f"shop,y,w,t\na,1,1,{short}\n", time_format=pattern)


def test_a_header_that_is_repeated_with_other_spaces_is_no_row(read):
    assert values(read("m,y\na,red\nm , y\nb,blue\n", roles(task="multiclass")), "y") == ["red", "blue"]


def late_rows(last):
    """Thousands of distinct plain values, and then a row that changes what each column is."""
    rows = [f"{n},{n % 2},{n},{n % 12 + 1}/3/2025 {n % 24}:{n % 59:02},{n}" for n in range(3_000)]
    return "\n".join(["shop,y,w,t,note", *rows, last, "1,1,1,1/3/2025,1"])


def test_a_value_far_down_a_file_that_is_parsed_again_for_each_pass_decides_its_column(read, monkeypatch):
    monkeypatch.setattr(csv_text, "_CELLS_AT_A_TIME", 6_000)
    monkeypatch.setattr(in_process, "_MOST_KEPT", 50_000)
    rows = {row["row"]: row for row in read(late_rows("1,1,0.5,13/3/2025,007"))}
    assert (rows["sales:2"]["t"], rows["sales:2"]["note"]) == (at(2, 1).replace(minute=1), "1")
    assert (rows["sales:3001"]["w"], rows["sales:3001"]["note"], len(rows)) == (0.5, "007", 3_002)
    with pytest.raises(OutfoldError, match=r"'shop' holds '7\.0'"):
        read(late_rows("7.0,1,1,13/3/2025,1"))


def test_on_spark_a_small_file_goes_through_the_drivers_reader(read, spark):
    assert read(gzip.compress(EXCEL.encode()), name="sales.csv.gz", session=spark) == EXPECTED


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("\ufeff" + EXCEL.partition(";;;;\r\n")[2].replace("\r\n", "\n").replace("\n", "\r\n"), {}),
        (DAY_FIRST.encode("latin-1"), {"encoding": "latin-1"}),
        pytest.param(R, {"null_values": ["NA"]}, marks=pytest.mark.wide),
    ],
    ids=["Excel in Germany", "Latin-1, day first", "R"],
)
def test_sparks_own_reader_gives_the_clean_files_rows(read_large, content, options):
    assert read_large(content, multiline=True, **options) == EXPECTED


def test_sparks_own_reader_gives_a_year_of_two_digits_the_drivers_century(read, read_large):
    content = "shop,y,w,t\n" + "".join(f"a,1,1,1/3/{year}\n" for year in ("00", "68", "69", "99"))
    rows = read(content, time_format="d/M/yy")
    assert [time.year for time in values(rows, "t")] == [2000, 2068, 2069, 2099]
    assert read_large(content, time_format="d/M/yy") == rows


def test_sparks_own_reader_keeps_true_in_two_spellings_as_text(read_large):
    rows = read_large("m,y,note\na,1,False\nb,0,TRUE\nc,1,true\n", roles())
    assert values(rows, "note") == ["False", "TRUE", "true"]


def test_sparks_own_reader_types_and_numbers_the_rows_as_the_driver_does(read, read_large):
    content = late_rows("TRUE,1,2 013.5,13/3/2025,007\n\nshop,y,w,t,note")
    assert read_large(content) == read(content)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (thousand_rows({10: '10,0,"Joe', 899: '899,1,TV 40"'}), "takes in a line break"),
        (thousand_rows({10: '10,0,"Joe"x'}), "Unescaped quote|MALFORMED|FAILED_READ"),
        (thousand_rows({10: "10,0"}), "MALFORMED|Malformed|FAILED_READ"),
        (thousand_rows({10: "10,0,é"}).encode("cp1252"), "not UTF-8"),
        (thousand_rows({10: "10,0,NA"}), "'m' holds 'NA'"),
        ("Sales,,\n" + thousand_rows({}), "first line of sales.csv lacks the header"),
        (thousand_rows({999: "Total,499,"}), "totals"),
    ],
    ids=["stray quote", "text after a quote", "ragged", "encoding", "NA", "title", "totals"],
)
def test_sparks_own_reader_refuses_what_it_might_misread(read_large, content, words):
    with pytest.raises(Exception, match=words):
        read_large(content, roles())
