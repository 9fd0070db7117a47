"""What every command starts from: its settings, its session, its input and its rates."""

from argparse import Namespace
from collections.abc import Iterable
from functools import cached_property

from pyspark.sql import DataFrame, SparkSession

from outfold import RateTable
from outfold.jobs import reading, session, writing
from outfold.jobs.csv_types import Roles
from outfold.jobs.job import Job
from outfold.jobs.terminal import step
from outfold.storage.location import Location


class Context:
    def __init__(self, args: Namespace) -> None:
        self.args, self.job = args, Job.of(args)

    @cached_property
    def spark(self) -> SparkSession:
        job = self.job
        places = [job.input, job.train, job.rates, job.history, getattr(self.args, "output", None)]
        # Spark's default catalog would forget a table when the command ends.
        lasting = (
            {"spark.sql.catalogImplementation": "hive"}
            if any(str(each).startswith("table:") for each in places)
            else {}
        )
        with step("Starting Spark", spinner=False):
            return session.get(job.jars, job.repository, job.spark, self.args.verbose, local=lasting)

    def read(self, roles: Roles, outputs: Iterable[Location] = ()) -> DataFrame:
        """The input, once it is certain that writing to `outputs` cannot harm it."""
        source, outputs = self.job.location("input"), list(outputs)
        writing.refuse_overlap([source, *outputs])
        spark = self.spark
        with step(f"Reading {source}"):
            df = reading.read(spark, source, self.job, roles)
            writing.refuse_overlap([writing.resolved(spark, each) for each in (source, *outputs)])
            writing.refuse_sources(df, outputs)
        return df

    def rates(self, version: str | None) -> RateTable:
        location, spark = self.job.location("rates"), self.spark
        with step(f"Loading rates from {location}"):
            return RateTable.load(spark, location, version)
