"""What a value that is written as text looks like. Python, Arrow and Spark read these patterns alike.

Arrow has no lookahead, so none uses it.
"""

# Among numbers or times these can only mean "missing". Among text, the doubtful ones might also be a value.
DOUBTFUL = ("NA", "NULL", "\\N", "#N/A")
MISSING = (*DOUBTFUL, "N/A", "n/a", "NaN", "nan", "NaT", "None", "null", "<NA>", "")

WHOLE = r"^[+-]?[0-9]{1,18}$"
PLAIN_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
TRUTH = r"(?i)^(true|false)$"
YES, NO = r"(?i)^(true|t|yes|y)$", r"(?i)^(false|f|no|n)$"
ANSWER = r"(?i)^(true|t|yes|y|false|f|no|n)$"
DATE = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$"
CODE = r"^[+-]?(0[0-9]|[0-9]{19})"  # digits that no number would keep, such as 007
ROUNDED = r"^[0-9]([.,][0-9]+)?E\+[0-9]+$"  # what a spreadsheet makes of a long id
PAST_THE_12TH = r"^([0-9]+/)?(1[3-9]|[23][0-9])/"  # a date that shows whether its day or its month comes first
TOTAL = r"(?i)^\s*((grand |sub-?)?(total[es]?|sum(me|a)?)|gesamt(summe|ergebnis)?|totaal|all)( g.n.ral)?:?\s*$"

# pandas writes whole numbers as 7.0 once one of them is missing.
ZERO_FRACTION = r"^(-?[0-9]+)[.,]0+$"
# A pattern and its replacement, by which 7.0 has the key of 7. In 7.000 the mark may group thousands, so it stays.
WITHOUT_ZERO_FRACTION = (rf"^(-?[1-9][0-9]{{0,2}}[.,]000)$|{ZERO_FRACTION}", r"\1\2")

# The exact shapes are those that a typed column gives back as they were written.
EXACT_WHOLE = r"^(0|-?[1-9][0-9]{0,17})$"
EXACT_TIME = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?(Z|\+00:00)?$"


def _number(decimal_mark: str, group_mark: str) -> str:
    """Thousands may also be set apart by a space, one that does not break, or an apostrophe."""
    groups = f"([{group_mark}][0-9]{{3}})+|([ \u00a0\u202f'\u2019][0-9]{{3}})+"
    digits = f"([0-9]+|[1-9][0-9]{{0,2}}({groups}))"
    return f"^[+-]?({digits}([{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+)([eE][+-]?[0-9]+)?$"


def _exact_number(decimal_mark: str) -> str:
    """As a program prints a double: with no padding, no plus sign, and no more digits than a double holds."""
    mark = f"[{decimal_mark}]"
    spellings = ["[1-9][0-9]{0,14}", rf"0{mark}0*[0-9]{{0,16}}[1-9]", rf"0{mark}0"]
    for whole_digits in range(1, 15):
        digits = 17 if whole_digits <= 9 else 15
        fraction = f"[0-9]{{0,{digits - whole_digits - 1}}}[1-9]"
        spellings.append(f"[1-9][0-9]{{{whole_digits - 1}}}{mark}(0|{fraction})")
    spellings.append(rf"[1-9]({mark}[0-9]{{1,16}})?(e[+-][0-9]{{2}}|E-[0-9]{{1,2}})")
    return f"^(0|-?({'|'.join(spellings)}))$"


# By their decimal mark.
NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
EXACT_NUMBER = {".": _exact_number("."), ",": _exact_number(",")}
