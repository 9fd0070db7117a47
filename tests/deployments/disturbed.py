"""A driver that runs commands while their executors are killed: `disturbed.py WORKERS COMMANDS`, both as JSON.

WORKERS maps each worker's host to its process id, and is empty if nothing is to be killed.
"""

import json
import sys
import threading
import time
import traceback
from pathlib import Path

import psutil
from pyspark.sql import functions as F

from outfold import syncing
from outfold.jobs import cli, session


def is_main_thread_in(*files):
    frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
    return {*files} <= {Path(frame.f_code.co_filename).name for frame, _ in frames}


class Killer(threading.Thread):
    """Kills one busy executor in each phase of a command."""

    def __init__(self, spark, workers, output):
        super().__init__(daemon=True)
        self.tracker, self.workers, self.output = spark.sparkContext._jsc.sc().statusTracker(), workers, Path(output)
        self.store = spark.sparkContext._jsc.sc().statusStore()
        self.phases = {"aggregation": self.is_aggregating, "shuffle": self.is_shuffling, "write": self.is_writing}
        self.killed, self.is_over, self.files = [], False, self.list_files()

    def list_files(self):
        return {*self.output.glob("*.parquet"), *self.output.glob("outer_fold=*/*.parquet")}

    def is_aggregating(self):
        return is_main_thread_in("aggregation.py")

    def is_shuffling(self):
        """A stage of the output reads one shuffle, and writes the next."""
        if not (is_main_thread_in("writing.py", "table.py") or is_main_thread_in("training_table.py", "table.py")):
            return False
        stages = map(self.store.lastStageAttempt, self.tracker.getActiveStageIds())
        return any(stage.shuffleReadRecords() and stage.shuffleWriteRecords() for stage in stages)

    def is_writing(self):
        return bool(self.list_files() - self.files)

    def run(self):
        for phase, has_come in self.phases.items():
            while not self.is_over and not (has_come() and self.kill_a_busy_executor()):
                time.sleep(0.01)
            self.killed += [] if self.is_over else [phase]

    def kill_a_busy_executor(self):
        for executor in self.tracker.getExecutorInfos():
            if executor.numRunningTasks():
                for process in psutil.Process(self.workers[executor.host()]).children():
                    process.kill()
                while any(other.port() == executor.port() for other in self.tracker.getExecutorInfos()):
                    time.sleep(0.05)
                return True
        return False


def main(workers, commands):
    spark, syncing.FEWEST_FOLLOWED = session.get(engine="spark"), 0
    # Spark fixes the seed of `rand`, so only Java's own gives each attempt of a task another order.
    anew = F.expr("reflect('java.lang.Math', 'random')")
    spark.read.parquet("rows.parquet").repartition(3).sortWithinPartitions(anew).repartition(4).createTempView("mixed")
    for output, command in commands.items():
        killer = Killer(spark, workers, output)
        if workers:
            killer.start()
        status = cli.main(command.split())
        killer.is_over = True
        print(f"\n{output}: exit {status}, killed in {killer.killed}", flush=True)


if __name__ == "__main__":
    main(*map(json.loads, sys.argv[1:]))
