"""The verb itself: its arguments, and the engine that it runs on."""

from collections.abc import Sequence
from typing import Any

from outfold.core import instants
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import AnyFrame, LocalFrame, is_spark_frame
from outfold.local import batch as local
from outfold.rate_table import RateTable
from outfold.serving.entries import why_unmergeable
from outfold.serving.lineage import Changes
from outfold.storage.location import Where
from outfold.storage.parquet_input import read_if_path
from outfold.updating.merging import add_batch
from outfold.updating.reading import is_feed


def update(
    rates: RateTable,
    batch: AnyFrame,
    *,
    as_of: instants.Instant | None = None,
    force: bool = False,
    allow_gaps: bool = False,
    scratch: Where | None = None,
) -> RateTable:
    """Add a batch of rows to the rates, without reading the earlier rows again.

    A batch that the rates already hold counts once, and so does an id. Of a row's labels the one with the later label
    time stands, and a null never replaces a known one. A column `_change_type` deletes and corrects rows, as in
    Delta's change feed.

    Parameters
    ----------
    rates : RateTable
        The rates to add to, which do not change.
    batch : DataFrame
        New rows with the columns of the fit. A Spark frame is added on Spark, and any other in this process. With
        an `id` and a `label_time`, a row that comes again replaces its earlier self, and a feed of late labels needs
        only the id, the target and the label time.
    as_of : str, date or datetime, optional
        Under the `as_of` scheme, the new cut: by default the latest time seen.
    force : bool
        Add the batch even if some of its ids have been counted before, or its `_commit_version` goes back.
    allow_gaps : bool
        Pass over days that have no rows, although the history has rows on every day.
    scratch : str or path, optional
        Where Spark stores working tables, on a platform with no cache. `close` the result to remove them.

    Returns
    -------
    RateTable
        Equal to the rates of a fit of all the rows. Its `changes` counts the rows added, replaced and expired, and
        `changes.deleted` those deleted.

    Raises
    ------
    OutfoldError
        If the batch overlaps the rates, skips a day, has a new class or a value that `fit` refuses, or deletes a row
        that the sums cannot give up. Also if the cut would move back, or the spec has a `min_count`, an `entity` under
        `kfold`, or a `weight` with `smoothing: auto`.

    Examples
    --------
    >>> spec = outfold.Spec(target="fraud", task="binary", id="id", features=["shop"], scheme={"column": "part"})
    >>> earlier = outfold.fit(payments.where("shop = 'b'"), spec).rates
    >>> rates = outfold.update(earlier, payments.where("shop = 'a'"))
    >>> rates.level_counts, rates.changes
    ({'shop': 2}, Changes(added=2, replaced=0, expired=0))
    """
    if not isinstance(rates, RateTable):
        raise OutfoldError(f"`rates` is a {type(rates).__name__}. Pass `fit(...).rates` or `RateTable.load(...)`.")
    rates.header.refuse_unknown_keys()
    if reason := why_unmergeable(rates.header.plan):
        raise OutfoldError(reason)
    asked_cut = rates.spec.scheme.parse_cut(as_of)

    def add(earlier: Any, frame: Any, columns: Sequence[str], batch_class: Any, *workspace: Any) -> tuple[Any, Changes]:
        plan, held = earlier.header.plan, earlier.read_state()
        parts = []
        if is_feed(columns, plan):  # each target takes its own labels, for the rows that it still holds
            for source in [target for target in plan.targets if target.target in columns] or plan.targets:
                parts.append(batch_class.of_feed(frame, earlier, held, source, *workspace))
        else:
            parts.append(batch_class.of_rows(frame, earlier, held, *workspace))
        return add_batch(earlier, held, parts, asked_cut, force, allow_gaps)

    if not is_spark_frame(batch):
        frame = LocalFrame.demand(read_if_path(batch)).copy()
        return RateTable(*add(rates.local_rates(), frame, frame.names, local.Batch))

    from outfold.spark.batch import Batch  # which needs pyspark
    from outfold.spark.scratch import workspace_for

    workspace = workspace_for(batch.sparkSession, None, scratch)
    with workspace.released_on_failure():
        updated, changes = add(rates.spark_rates(batch.sparkSession), batch, batch.columns, Batch, workspace)
    return RateTable(updated, changes, workspace)
