"""Which labels a training row may see. A scheme decides that, and nothing else."""

from outfold.core.errors import OutfoldError
from outfold.schemes.as_of import AsOfScheme
from outfold.schemes.interface import Scheme
from outfold.schemes.kfold import KFoldScheme
from outfold.schemes.leave_one_out import LeaveOneOutScheme
from outfold.schemes.ordered import OrderedScheme
from outfold.spec.plan import Plan

_BY_KIND: dict[str, type[Scheme]] = {
    "as_of": AsOfScheme,
    "kfold": KFoldScheme,
    "leave_one_out": LeaveOneOutScheme,
    "ordered": OrderedScheme,
}


def scheme_of(plan: Plan) -> Scheme:
    settings = plan.spec.scheme
    lacking = [name for tally in plan.tallies if tally.horizon.times or tally.source.awaits for name in tally.outputs]
    if lacking or plan.lists or not plan.targets or getattr(settings, "time_unit", None):
        raise OutfoldError(f"Spark cannot yet fit {lacking or 'lists, `time_unit`, or a spec with no target'}.")
    return _BY_KIND[settings.kind](plan, settings)
