"""A place to store a fit's working tables once, on platforms that have no cache."""

import uuid
from dataclasses import dataclass, field

from pyspark.sql import DataFrame, SparkSession

from outfold.spark.engine.workspace import Workspace
from outfold.spark.table import SparkTable
from outfold.storage.files import remove_folder
from outfold.storage.location import Location, Where


def workspace_for(spark: SparkSession, broadcast_mb: float | None = None, scratch: Where | None = None) -> Workspace:
    """The workspace of one call, which keeps its working tables under `scratch`, or else in Spark's cache."""
    return Workspace.of(spark, broadcast_mb, None if scratch is None else Scratch(Location.of(scratch)))


@dataclass
class Scratch:
    """Each working table is a Delta table of a new name, in a folder or in a schema (`table:catalog.schema`)."""

    root: Location
    _stored: list[tuple[SparkSession, Location]] = field(default_factory=list)

    def store(self, df: DataFrame) -> DataFrame:
        place = self._new_place()
        self._stored.append((df.sparkSession, place))
        plain_names = [f"column{index}" for index in range(len(df.columns))]  # Delta refuses some characters
        table = SparkTable(place, df.sparkSession)
        table.create(df.toDF(*plain_names), {}, [])
        return table.read().toDF(*df.columns)

    def clear(self) -> None:
        while self._stored:
            spark, place = self._stored.pop()
            if place.path:
                remove_folder(place.path)
            else:
                spark.sql(f"DROP TABLE IF EXISTS {place.sql}")

    def _new_place(self) -> Location:
        name = f"outfold_{uuid.uuid4().hex}"
        if self.root.path:
            return Location(f"{self.root.path}/{name}")
        return Location(table=(*self.root.table, name))
