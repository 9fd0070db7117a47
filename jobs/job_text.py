"""A proposal as the text of a job file, with a comment on each choice."""

from collections.abc import Mapping, Sequence

from outfold.core.display import as_yaml
from outfold.core.progress import printable
from outfold.suggesting.proposal import Choice, Proposal

_FARTHEST_COMMENT = 48


def job_text(heading: str, places: Mapping[str, Choice], csv: Mapping[str, Choice], proposal: Proposal) -> str:
    reading = _settings(places)
    if csv:
        reading += [Choice("csv:", ""), *_settings(csv, indent="  ")]
    features = [Choice(f"  - {as_yaml(value)}", reason) for value, reason in proposal.features]
    paragraphs = [
        [_comment(heading), *_aligned(reading)],
        _aligned(_settings(proposal.settings)),
        ["features:", *_aligned(features)],
        _scheme_to_fill_in(proposal),
        _left_out(proposal),
        _giveaways(proposal),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def _scheme_to_fill_in(proposal: Proposal) -> list[str]:
    if not proposal.time:
        return []
    scheme = {"kind": "as_of", **proposal.time, "delay": "FILL_IN", "refresh": "FILL_IN"}
    return [
        "# Folds let a row see later labels. If the model will score later rows, fill in this scheme instead:",
        "# `delay` is how long a label takes to be known (7d), and `refresh` how often the rates are rebuilt (1d).",
        _comment(f"scheme: {as_yaml(scheme)}"),
    ]


def _left_out(proposal: Proposal) -> list[str]:
    if not proposal.left_out:
        return []
    width = min(max(map(len, proposal.left_out)), _FARTHEST_COMMENT)
    lines = [_comment(f"  {name.ljust(width)}  {reason}") for name, reason in proposal.left_out.items()]
    return ["# Not encoded. The training table keeps these columns as they are.", *lines]


def _giveaways(proposal: Proposal) -> list[str]:
    if not proposal.giveaways:
        return []
    return [
        "# `outfold audit` fails on a column that gives the label away. Once no model is given these, tell it so:",
        _comment(f"audit_ignore: {as_yaml(proposal.giveaways)}"),
    ]


def _settings(choices: Mapping[str, Choice], indent: str = "") -> list[Choice]:
    return [Choice(f"{indent}{key}: {as_yaml(value)}", reason) for key, (value, reason) in choices.items()]


def _aligned(lines: Sequence[Choice]) -> list[str]:
    widths = [len(text) for text, reason in lines if reason and len(text) <= _FARTHEST_COMMENT]
    width = max(widths, default=0)
    return [f"{text.ljust(width)}  {_comment(reason)}" if reason else text for text, reason in lines]


def _comment(text: str) -> str:
    """On one line, whatever a column is called."""
    return "# " + " ".join(printable(text).splitlines())
