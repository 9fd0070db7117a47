"""What a value that is written as text looks like. Python and both engines read these patterns alike.

The embedded engine has no lookahead, so none uses it.
"""

# Among numbers or times these can only mean "missing". Among text, the doubtful ones might also be a value.
DOUBTFUL = ("NA", "NULL", "\\N", "#N/A")
MISSING = (*DOUBTFUL, "N/A", "n/a", "NaN", "nan", "NaT", "None", "null", "<NA>", "")
YES, NO = ("true", "t", "yes", "y"), ("false", "f", "no", "n")

WHOLE = r"^[+-]?[0-9]{1,18}$"
PLAIN_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
TRUTH = r"(?i)^(true|false)$"
ANSWER = rf"(?i)^({'|'.join(YES + NO)})$"
DATE = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$"
CODE = r"^[+-]?(0[0-9]|[0-9]{19})"  # digits that no number would keep, such as 007
ROUNDED = r"^[0-9]([.,][0-9]+)?E\+[0-9]+$"  # what a spreadsheet makes of a long id

# pandas writes whole numbers as 7.0 once one of them is missing. In 7.000 the mark may group thousands.
ZERO_FRACTION = r"^(-?[0-9]+)[.,]0+$"
MAYBE_THOUSANDS = r"^-?[1-9][0-9]{0,2}[.,]000$"

# The exact shapes are those that a typed column gives back as they were written.
EXACT_WHOLE = r"^(0|-?[1-9][0-9]{0,17})$"
EXACT_TIME = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?(Z|\+00:00)?$"

# The other spellings of a date that need no `time_format`: as Spark writes each, and as strptime does.
DATE_SPELLINGS = {
    "yyyy/M/d": "%Y/%m/%d",
    "d.M.yyyy": "%d.%m.%Y",
    "d/M/yyyy": "%d/%m/%Y",
    "M/d/yyyy": "%m/%d/%Y",
    "d MMM yyyy": "%d %b %Y",
    "d-MMM-yyyy": "%d-%b-%Y",
    "MMM d, yyyy": "%b %d, %Y",
}


def number(decimal_mark: str, group_mark: str) -> str:
    digits = rf"([0-9]+|[1-9][0-9]{{0,2}}([{group_mark}][0-9]{{3}})+)"
    return rf"^[+-]?({digits}([{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+)([eE][+-]?[0-9]+)?$"


def exact_number(decimal_mark: str) -> str:
    """As a program prints a double: with no padding, no plus sign, and no more digits than a double holds."""
    mark = f"[{decimal_mark}]"
    spellings = ["[1-9][0-9]{0,14}", rf"0{mark}0*[0-9]{{0,16}}[1-9]", rf"0{mark}0"]
    for whole_digits in range(1, 15):
        digits = 17 if whole_digits <= 9 else 15
        fraction = f"[0-9]{{0,{digits - whole_digits - 1}}}[1-9]"
        spellings.append(f"[1-9][0-9]{{{whole_digits - 1}}}{mark}(0|{fraction})")
    spellings.append(rf"[1-9]({mark}[0-9]{{1,16}})?(e[+-][0-9]{{2}}|E-[0-9]{{1,2}})")
    return f"^(0|-?({'|'.join(spellings)}))$"
