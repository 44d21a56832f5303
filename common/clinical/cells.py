"""What the cells of a clinical table mean. Each parser raises ValueError with what it expects."""

import re

from common.clinical.patient import Split

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "unknown", "x", "?", "-", ".", "[not available]", "[unknown]"}
NO = {"0", "no", "n", "false", "negative", "neg", "absent"}
YES = {"1", "yes", "y", "true", "positive", "pos", "present", "possible", "probable"}
SPLITS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "val": "validation",
    "test": "test",
}


def whole(cell: str) -> str:
    """Undo a spreadsheet's habit of writing 1234 as 1234.0."""
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", cell)


def finding(cell: str) -> bool:
    word = whole(cell).casefold()
    if word not in YES | NO:
        raise ValueError("yes or no, 1 or 0, positive or negative (readings from 0 to 3 go in an _mri column)")
    return word in YES


def reading(cell: str) -> bool:
    """A radiologist's call, perhaps on four levels. Any level above negative is positive."""
    return whole(cell) in ("2", "3") or finding(cell)


def split(cell: str) -> Split:
    if cell.casefold() not in SPLITS:
        raise ValueError("train, validation or test")
    return SPLITS[cell.casefold()]
