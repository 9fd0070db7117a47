"""What every command starts from: its settings, its engine, its input and its rates."""

from argparse import Namespace
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec

from outfold import RateTable, sessions
from outfold.core.progress import step
from outfold.jobs import places, reading, twins
from outfold.jobs.job import Job
from outfold.jobs.readers import stacking
from outfold.jobs.reading import Rows
from outfold.jobs.roles import Roles
from outfold.storage import tables
from outfold.storage.location import Location

# Their work is too small to be worth the start of a JVM.
_LIGHT = ("init", "show", "promote", "prune", "forget")


class Context:
    """No command runs without one, and none is made for a command whose outputs would harm another place."""

    def __init__(self, args: Namespace) -> None:
        self.args, self.job = args, Job.of(args)
        self._places = places.named_by(args, self.job)
        self._started: sessions.Session = sessions.EMBEDDED

    @cached_property
    def session(self) -> sessions.Session:
        args, job = self.args, self.job
        if args.command in _LIGHT and not args.engine:
            location = job.inputs[0] if args.command == "init" else job.location("rates")
            if tables.needs_no_session(location):
                return sessions.EMBEDDED
        if sessions.choose_engine(args.engine, bool(job.jars)) == "embedded":
            return sessions.EMBEDDED

        names_a_table = any(place.location.table for place in self._places)
        # Spark's default catalog would forget a table when the command ends.
        local = {"spark.sql.catalogImplementation": "hive"} if names_a_table else {}
        stores = {place.location.address.store for place in self._places if place.location.path and not place.is_file}
        # None leaves it to a store's variables, because only the catalog knows where its tables are.
        s3, azure, gcs = (store in stores or (None if names_a_table else False) for store in ("s3", "abfss", "gs"))
        is_borrowed = _is_spark_running()
        with step("Starting Spark", always=not is_borrowed):
            spark = sessions.get(
                job.jars, job.repository, job.spark, args.verbose, local, s3=s3, azure=azure, gcs=gcs, engine="spark"
            )
        if not is_borrowed:
            self._started = spark
        self._places = places.look_up_tables(spark, self._places)
        return spark

    def close(self) -> None:
        """Stop the session if this command started it. A cluster reports an application left running as failed."""
        with suppress(Exception):  # if Spark has died, the command's own error says more than this one would
            self._started.stop()

    def read(self, roles: Roles, other: Location | None = None) -> Rows:
        """The rows of all the inputs, or some `other` rows."""
        sources = [other] if other else self.job.inputs
        return stacking.stack({str(source): self.read_part(roles, source) for source in sources}, roles)

    def read_part(self, roles: Roles, source: Location, job: Job | None = None) -> Rows:
        """One input, once it is certain that no output of the command can harm it."""
        session = self.session
        with step(f"Reading {source}", always=True):
            rows = reading.read(session, source, job or self.job, roles, self._places)
            twins.mention(rows, roles)
        return rows

    def read_spine(self, *also_text: str) -> Rows | None:
        """The job's `rows`. They get no `row_numbers`, which would put them in other folds than their history."""
        if self.job.rows is None:
            return None
        unnumbered, roles = self.job.model_copy(update={"row_numbers": None}), Roles.of(self.job.spec, also_text)
        return self.read_part(roles.in_serving(), Location.of(self.job.rows), unnumbered)

    def rates(self, version: str | None) -> RateTable:
        location, session = self.job.location("rates"), self.session
        with step(f"Loading rates from {location}"):
            return RateTable.load(session, location, version)


def _is_spark_running() -> bool:
    if not find_spec("pyspark"):
        return False
    from outfold.spark.sessions import starting

    return starting.provided() is not None or starting.has_context()
