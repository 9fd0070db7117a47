"""Reading a spec that any release stored. A later one may hold keys that this one does not know."""

from collections.abc import Mapping
from typing import Any

from outfold.aggregates.outputs import OUTPUTS
from outfold.core.errors import OutfoldError, listed
from outfold.spec import Feature, Spec
from outfold.spec.schemes import PER_EVENT, SchemeSettings

# Releases before 0.2 left out the keys that had their default values, and this was the default then.
_OUTPUTS_IF_NOT_STORED = ("te", "n")


def read_spec(stored: Mapping[str, Any]) -> tuple[Spec, tuple[str, ...]]:
    """The spec, and the names of the keys that were left out of it.

    An unknown key of the spec or its scheme is left out: it shaped the stored numbers, and serving only looks those
    up. An unknown key of a feature may change which level a row has, so it is refused, as is an unknown output.
    """
    _refuse_unknown_serving_keys(stored)
    known = {key: value for key, value in stored.items() if key in Spec.model_fields}
    unknown = [key for key in stored if key not in known]
    known.setdefault("outputs", _OUTPUTS_IF_NOT_STORED)
    if "scheme" in known:
        scheme = known["scheme"]
        fields = _settings_of(scheme.get("kind", "kfold")).model_fields
        known["scheme"] = {key: value for key, value in scheme.items() if key in fields}
        unknown += [f"scheme.{key}" for key in scheme if key not in fields]
        if "refresh" in fields and not scheme.get("refresh"):
            known["scheme"]["refresh"] = PER_EVENT
    return Spec(**known), tuple(unknown)


def _refuse_unknown_serving_keys(stored: Mapping[str, Any]) -> None:
    unknown = []
    for settings in (stored, *stored["features"]):
        unknown += [f"outputs: {output}" for output in settings.get("outputs", ()) if output not in OUTPUTS]
    for feature in stored["features"]:
        unknown += [f"features.{key}" for key in feature if key not in Feature.model_fields]
    if unknown:
        raise OutfoldError(
            f"serving these rates needs {listed(dict.fromkeys(unknown))}, which this release lacks. Upgrade outfold."
        )


def _settings_of(kind: str) -> type[SchemeSettings]:
    for settings in SchemeSettings.__subclasses__():
        if settings.model_fields["kind"].default == kind:
            return settings
    raise OutfoldError(f"these rates were fitted under the scheme {kind!r}, which this release lacks. Upgrade outfold.")
