"""Spellings of one place, and the files that the driver opens itself."""

import ntpath
import os
from types import SimpleNamespace

import pytest

from outfold import OutfoldError
from outfold.storage import addresses, files
from outfold.storage.location import Location
from outfold.storage.yaml_files import read_yaml


@pytest.mark.parametrize(
    ("inner", "outer", "within"),
    [
        ("s3a://b/rows/part", "s3://b/rows/", True),
        ("S3N://b//rows/./part", "s3a://b/rows", True),
        ("s3://b/other/../rows", "s3://b/rows", True),
        ("s3://b/rows", "s3://b", True),
        ("s3://b/rows2", "s3://b/rows", False),
        ("s3://b2/rows", "s3://b", False),
        ("gs://b/rows", "s3://b/rows", False),
        ("wasbs://c@a.blob.core.windows.net/x/y", "abfss://c@a.dfs.core.windows.net/x", True),
        ("abfss://d@a.dfs.core.windows.net/x", "abfss://c@a.dfs.core.windows.net/x", False),
        ("az://c@a/x/y", "abfs://a.dfs.core.windows.net/c/x", True),
        ("gcs://b/rows/part", "gs://b/rows", True),
        ("dbfs:/Volumes/main/s/v/x", "/Volumes/main/s/v", True),
        ("/dbfs/mnt/x", "dbfs:///mnt", True),
        ("dbfs:/mnt/x", "/mnt", False),
        ("file://localhost/data/x", "file:/data", True),
        ("file:///data/x", "/data", True),
        ("table:Sales", "table:`sales`", True),
        ("/sales", "table:sales", False),
    ],
)
def test_one_place_is_known_under_each_of_its_spellings(inner, outer, within):
    assert Location.of(inner).is_within(Location.of(outer)) == within


@pytest.mark.parametrize(
    ("variable", "value", "host"),
    [
        ("ACCOUNT_NAME", "shop", "shop.dfs.core.windows.net"),
        ("ACCOUNT", "shop", "shop.dfs.core.windows.net"),
        (
            "CONNECTION_STRING",
            "AccountName=shop;EndpointSuffix=core.usgovcloudapi.net",
            "shop.dfs.core.usgovcloudapi.net",
        ),
        ("CONNECTION_STRING", "BlobEndpoint=https://shop.blob.core.windows.net/", "shop.dfs.core.windows.net"),
    ],
)
def test_a_container_gets_its_account_from_the_variables_or_is_refused(monkeypatch, variable, value, host):
    for name in [name for name in os.environ if name.startswith("AZURE_")]:
        monkeypatch.delenv(name)
    with pytest.raises(OutfoldError, match="Set AZURE_STORAGE_ACCOUNT_NAME"):
        Location.of("az://lake/rates")
    monkeypatch.setenv(f"AZURE_STORAGE_{variable}", value)
    assert (
        Location.of("az://lake/rates/") == Location.of("abfss://lake/rates") == Location(f"abfss://lake@{host}/rates")
    )


def test_files_are_written_listed_and_read_through_a_uri(tmp_path):
    files.write_text(f"file://{tmp_path}/a b/_job.yml", "target: é")
    files.write_text(tmp_path / "rows.gz", "plain")
    assert files.list_files(f"file:{tmp_path}/") == [("a b/_job.yml", 10), ("rows.gz", 5)]
    assert files.list_files(tmp_path / "rows.gz") == [("", 5)]
    assert files.list_files(tmp_path / "absent") == []
    assert files.read_bytes(tmp_path / "rows.gz") == b"plain"
    assert read_yaml(f"file:{tmp_path}/a b/_job.yml") == {"target": "é"}
    files.remove_folder(f"file:{tmp_path}/a b")
    assert not files.is_folder(tmp_path / "a b")


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("oss://bucket/x.json", "no client of its own for oss://"),
        ("dbfs:/mnt/x.json", "this machine has no /dbfs"),
        ("table:main.reports", "names a table"),
        ("s3a://key:hunter2@bucket/x.json", "holds a password"),
        ("az://c@a/x.json?sv=1&sig=hunter2", "or a signature"),
        (".", "it is a folder"),
    ],
)
def test_a_store_out_of_reach_is_refused_and_makes_no_local_folder(where, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OutfoldError, match=words) as refusal:
        files.write_text(where, "text")
    assert "hunter2" not in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_on_databricks_a_bare_path_is_also_the_same_path_in_dbfs(monkeypatch):
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "15.4")
    assert Location.of("dbfs:/mnt/rows/train").is_within(Location.of("/mnt/rows"))


def test_on_windows_a_path_has_one_spelling(monkeypatch):
    monkeypatch.setattr(addresses, "os", SimpleNamespace(path=ntpath, sep="\\", fspath=os.fspath))
    spellings = [r"C:\data\rates", "C:/data/old/../rates/", "file:///C:/data/rates"]
    assert {addresses.Address.of(written) for written in spellings} == {("file", "", "C:/data/rates")}
