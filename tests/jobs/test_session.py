"""The jars and settings of a local session. tests/deployments starts real ones."""

import pytest

from outfold.spark.engine.releases import delta_package
from outfold.spark.sessions import delta_jars
from outfold.spark.sessions.delta_jars import PACKAGES


@pytest.mark.parametrize(
    ("spark_version", "delta_version", "artifact"),
    [
        ("3.5.10", "3.3.2", "delta-spark_2.12"),
        ("4.0.1", "4.0.1", "delta-spark_2.13"),
        ("4.0.1", "4.4.1", "delta-spark_4.0_2.13"),
        ("4.1.1", "4.1.0", "delta-spark_4.1_2.13"),
        ("4.2.0.dev1", "4.4.1", "delta-spark_4.2_2.13"),
    ],
)
def test_each_spark_gets_its_own_build_of_delta(spark_version, delta_version, artifact):
    assert delta_package(spark_version, delta_version) == f"io.delta:{artifact}:{delta_version}"


def test_the_users_packages_are_added_to_ours_and_their_other_settings_win():
    ours = {PACKAGES: "io.delta:delta-spark_2.13:4.0.1", "spark.master": "local[2]"}
    theirs = {PACKAGES: "org.postgresql:postgresql:42.7.4, io.delta:delta-spark_2.13:4.0.1", "spark.master": "local"}
    assert delta_jars.combined(ours, theirs) == {
        PACKAGES: "io.delta:delta-spark_2.13:4.0.1,org.postgresql:postgresql:42.7.4",
        "spark.master": "local",
    }


def test_the_users_own_build_of_a_package_takes_the_place_of_ours():
    ours = ["io.delta:delta-spark_4.0_2.13:4.4.1", "org.apache.hadoop:hadoop-aws:3.4.1"]
    assert delta_jars.still_needed(ours, {PACKAGES: "io.delta:delta-spark_2.13:4.0.1"}) == ours[1:]
    assert delta_jars.still_needed(ours, {"spark.jars": "file:/jars/hadoop-aws-3.4.1.jar"}) == ours[:1]
