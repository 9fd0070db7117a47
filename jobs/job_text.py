"""A proposal as the text of a job file, with a comment on each choice."""

from collections.abc import Mapping

from outfold.core.display import as_yaml
from outfold.core.progress import printable
from outfold.suggesting.proposal import Choice, Proposal

_FARTHEST_COMMENT = 48


def job_text(heading: str, places: Mapping[str, Choice], csv: Mapping[str, Choice], proposal: Proposal) -> str:
    lines = [_comment(heading), *_settings(places)]
    if csv:
        lines += ["csv:", *_settings(csv, indent="  ")]
    lines += ["", *_settings(proposal.settings), "", "features:"]
    lines += _aligned({f"  - {as_yaml(feature)}": reason for feature, reason in proposal.features})
    if proposal.scheme_in_time:
        lines += [
            "\n# Folds let a row see later labels. If the model will score later rows, fill in this scheme instead:",
            "# `delay` is how long a label takes to be known (7d), and `refresh` how often the rates are rebuilt (1d).",
            _comment(f"scheme: {as_yaml(proposal.scheme_in_time)}"),
        ]
    if proposal.left_out:
        lines.append("\n# Not encoded. The training table keeps these columns as they are.")
        lines += _aligned({_comment(f"  {name}"): reason for name, reason in proposal.left_out.items()})
    if proposal.giveaways:
        lines += [
            "\n# `outfold audit` fails on a column that gives the label away. Once no model gets these, tell it so:",
            _comment(f"audit_ignore: {as_yaml(proposal.giveaways)}"),
        ]
    return "\n".join(lines) + "\n"


def _settings(choices: Mapping[str, Choice], indent: str = "") -> list[str]:
    return _aligned({f"{indent}{key}: {as_yaml(value)}": reason for key, (value, reason) in choices.items()})


def _aligned(reasons: Mapping[str, str]) -> list[str]:
    """Each line with its reason as a comment."""
    width = min(max(map(len, reasons)), _FARTHEST_COMMENT)
    return [f"{line.ljust(width)}  {_comment(reason)}" if reason else line for line, reason in reasons.items()]


def _comment(text: str) -> str:
    """On one line, whatever a column is called."""
    return "# " + " ".join(printable(text).splitlines())
