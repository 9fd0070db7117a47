"""Reading a spec that any release stored. A later one may hold keys that this one does not know."""

from collections.abc import Mapping, Sequence
from typing import Any

from outfold.aggregates.outputs import OUTPUTS
from outfold.core.errors import OutfoldError, listed
from outfold.spec import Feature, Spec
from outfold.spec.schemes import PER_EVENT, SchemeSettings

# Releases before 0.2 left out the keys that had their default values, and this was the default then.
_OUTPUTS_IF_NOT_STORED = ("te", "n")
_SCHEME_KEYS = {kind.model_fields["kind"].default: kind.model_fields for kind in SchemeSettings.__subclasses__()}


def read_spec(stored: Mapping[str, Any]) -> tuple[Spec, tuple[str, ...]]:
    """The spec, and the names of the keys that were left out of it.

    An unknown key of the spec or its scheme is left out: it shaped the stored numbers, and serving only looks those
    up. An unknown key of a feature may change which level a row has, so it is refused, as is an unknown output.
    """
    needed = []
    for settings in (stored, *stored["features"]):
        needed += [f"outputs: {output}" for output in settings.get("outputs", ()) if output not in OUTPUTS]
    for feature in stored["features"]:
        needed += [f"features.{key}" for key in feature if key not in Feature.model_fields]
    refuse_needs(needed)

    scheme = stored.get("scheme", {})
    kind = scheme.get("kind", "kfold")
    scheme_keys = _SCHEME_KEYS.get(kind)
    if scheme_keys is None:
        raise OutfoldError(
            f"these rates were fitted under the scheme {kind!r}, which this release lacks. Upgrade outfold."
        )
    known = {key: value for key, value in stored.items() if key in Spec.model_fields}
    known.setdefault("outputs", _OUTPUTS_IF_NOT_STORED)
    known["scheme"] = {key: value for key, value in scheme.items() if key in scheme_keys}
    if kind == "as_of" and not scheme.get("refresh"):
        known["scheme"]["refresh"] = PER_EVENT
    unknown = [key for key in stored if key not in known]
    return Spec(**known), (*unknown, *(f"scheme.{key}" for key in scheme if key not in scheme_keys))


def refuse_needs(needed: Sequence[str]) -> None:
    if needed:
        raise OutfoldError(
            f"serving these rates needs {listed(dict.fromkeys(needed))}, which this release lacks. Upgrade outfold."
        )
