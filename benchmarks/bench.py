"""A stopwatch around one local Spark, with the data sets that the scenarios share."""

import json
import shutil
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from urllib.request import ProxyHandler, build_opener

from pyspark.sql import DataFrame

from outfold import Spec, fit
from outfold.jobs import cli, session
from outfold.spark.sessions import defaults
from outfold.spec.plan import Plan

from . import make_transactions, rivals

FEATURES = [*make_transactions.LEVELS]
DEFAULT = Spec(target="y", task="binary", id="id", features=FEATURES)
PLAIN = DEFAULT.replace(smoothing=20, outputs=["te"])


class Bench:
    def __init__(self, folder: Path, rows: int, heap: str) -> None:
        self.folder, self.rows, self.out = folder.resolve(), rows, folder.resolve() / "written"
        # The heap is touched up front: on a virtual machine, whichever method ran first would pay for that.
        java = defaults.local()["spark.driver.extraJavaOptions"] + f" -Xms{heap} -XX:+AlwaysPreTouch"
        own = {"spark.driver.memory": heap, "spark.driver.extraJavaOptions": java, "spark.ui.enabled": "true"}
        self.spark = session.get(settings=own, engine="spark")
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.against: dict[str, str] = {}
        shutil.rmtree(self.out, ignore_errors=True)
        # Class loading and the first compilations are no part of any method.
        self.job("fit", DEFAULT, self.data(200_000), "--train", f"{self.out}/train", "--rates", f"{self.out}/rates")

    def data(self, rows: int | None = None) -> Path:
        return make_transactions.stored(rows or self.rows, self.folder)

    def derived(self, name: str, df: DataFrame) -> Path:
        df.write.mode("ignore").parquet(str(path := self.folder / f"{name}-{self.rows}"))
        return path

    def read(self, path: Path | None = None) -> DataFrame:
        return self.spark.read.parquet(str(path or self.data()))

    def write(self, df: DataFrame, kind: str = "parquet") -> None:
        df.write.format(kind).mode("append").save(str(self.out / "table"))

    def floor(self, spec: Spec, df: DataFrame, kind: str = "parquet") -> None:
        self.write(
            rivals.floor(df, [*(column.name for column in Plan.of(spec).columns()), *Plan.of(spec).markers]), kind
        )

    def train(self, spec: Spec, df: DataFrame, kind: str = "parquet", broadcast_mb: float | None = None) -> None:
        with fit(df, spec, broadcast_mb=broadcast_mb) as fitted:
            self.write(fitted.train, kind)

    def job(self, command: str, spec: Spec, source: Path, *flags: str) -> None:
        (conf := self.folder / "job.yml").write_text(spec.model_dump_json())
        cli.run([command, str(conf), "--input", str(source), *flags])

    def time(self, name: str, work: Callable[[], object], against: str | None = None) -> None:
        shutil.rmtree(self.out, ignore_errors=True)
        self.out.mkdir()
        shuffled, started = self._shuffled(), time.perf_counter()
        work()
        self.seconds[name].append(seconds := time.perf_counter() - started)
        if against:
            self.against[name] = against
        ratio = f"{seconds / self.seconds[against][-1]:.2f} × {against}" if against else ""
        print(
            f"| {name} | {seconds:.1f} s | {ratio} | {(self._shuffled() - shuffled) / 2**20:,.0f} MB shuffled |",
            flush=True,
        )

    def rounds(self, scenario: Callable[["Bench"], None], count: int) -> None:
        """Each ratio is taken within a round, so that a machine whose speed drifts slows both of its sides."""
        self.seconds.clear()
        self.against.clear()
        for _ in range(count):
            scenario(self)
        for name, against in self.against.items() if count > 1 else ():
            ratios = [own / other for own, other in zip(self.seconds[name], self.seconds[against], strict=True)]
            print(f"{name}: median {median(ratios):.2f} × {against}, from {min(ratios):.2f} to {max(ratios):.2f}")

    def broadcasts(self) -> list[str]:
        """The sizes that Spark reports for the broadcasts of the latest query that had any."""
        for query in reversed(self._status("sql?length=10000&planDescription=false")):
            nodes = [node for node in query["nodes"] if node["nodeName"].endswith("BroadcastExchange")]
            if sizes := [each["value"] for node in nodes for each in node["metrics"] if each["name"] == "data size"]:
                return sizes
        return []

    def count_jobs(self) -> int:
        """All that this Spark has begun."""
        return self.spark.sparkContext._jsc.sc().dagScheduler().numTotalJobs()

    def _shuffled(self) -> int:
        return sum(executor["totalShuffleWrite"] for executor in self._status("allexecutors"))

    def _status(self, page: str) -> list[dict]:
        context = self.spark.sparkContext
        address = f"{context.uiWebUrl}/api/v1/applications/{context.applicationId}/{page}"
        with build_opener(ProxyHandler({})).open(address) as answer:
            return json.load(answer)
