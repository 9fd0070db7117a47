"""What every command starts from: its settings, its session, its input and its rates."""

from argparse import Namespace
from contextlib import suppress
from functools import cached_property

from pyspark.sql import DataFrame, SparkSession

from outfold import RateTable, sessions
from outfold.jobs import places, reading, twins
from outfold.jobs.job import Job
from outfold.jobs.readers import stacking
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import step
from outfold.spark.sessions import starting
from outfold.storage.location import Location

STARTING = {"spark": "Starting Spark", "embedded": "Starting the embedded engine"}


class Context:
    """No command runs without one, and none is made for a command whose outputs would harm another place."""

    def __init__(self, args: Namespace) -> None:
        self.args, self.job = args, Job.of(args)
        self._places = places.named_by(args, self.job)
        places.refuse_overlap(self._places)
        places.refuse_unwritable_files(self._places)
        self._started: SparkSession | None = None

    @cached_property
    def spark(self) -> SparkSession:
        spark = starting.provided() or self._start_spark()
        self._places = places.look_up_tables(spark, self._places)
        places.refuse_overlap(self._places)
        return spark

    def _start_spark(self) -> SparkSession:
        job, local = self.job, {}
        if self._names_a_table:
            # Spark's default catalog would forget a table when the command ends.
            local["spark.sql.catalogImplementation"] = "hive"
        s3, azure, gcs = map(self._needs_connector, ("s3", "abfss", "gs"))
        borrowed = starting.has_context()
        engine = sessions.choose_engine(self.args.engine, bool(job.jars))
        with step(STARTING[engine], spinner=False):
            spark = sessions.get(
                job.jars,
                job.repository,
                job.spark,
                self.args.verbose,
                local,
                s3=s3,
                azure=azure,
                gcs=gcs,
                engine=engine,
            )
        self._started = None if borrowed else spark
        return spark

    @property
    def _names_a_table(self) -> bool:
        return any(place.location.table for place in self._places)

    def _needs_connector(self, store: str) -> bool | None:
        """None leaves it to the store's variables, because only the catalog knows where its tables are."""
        if any(place.is_on(store) and not place.is_file for place in self._places):
            return True
        return None if self._names_a_table else False

    def close(self) -> None:
        """Stop the session if this command started it. A cluster reports an application left running as failed."""
        if self._started:
            with suppress(Exception):  # if Spark has died, the command's own error says more than this one would
                self._started.stop()

    def read(self, roles: Roles, other: Location | None = None) -> DataFrame:
        """The rows of all the inputs, or some `other` rows."""
        sources = [other] if other else self.job.inputs
        return stacking.stack([self.read_part(roles, source) for source in sources], roles)

    def read_part(self, roles: Roles, source: Location) -> stacking.Part:
        """One input, once it is certain that no output of the command can harm it."""
        spark = self.spark
        source.refuse_relative(spark)
        with step(f"Reading {source}"):
            df = reading.read(spark, source, self.job, roles)
            places.refuse_sources(df, self._places)
            twins.mention(df, roles)
        return stacking.Part(df, str(source))

    def rates(self, version: str | None) -> RateTable:
        location, spark = self.job.location("rates"), self.spark
        with step(f"Loading rates from {location}"):
            return RateTable.load(spark, location, version)
