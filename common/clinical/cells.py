"""What the words and scores in a clinical table's cells mean. Each parser raises ValueError with what it expects."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import ClassVar, TypeVar

from common.clinical.patient import Gleason, Race, Split, Treatment, Vendor

T = TypeVar("T")

MISSING = {
    *("", "na", "n/a", "n.a.", "#n/a", "nan", "null", "unknown", "missing", "x", "?", "-", "--", ".", "\N{EN DASH}"),
    *("not available", "not applicable", "not evaluated", "not reported", "not done", "discrepancy"),
    *("'--", "blank(s)"),  # as the GDC and SEER write it
    *("nx", "pnx", "rx", "tx", "ctx", "ptx", "cnx"),  # not assessed
}
UNSAVED_FORMULA = "=formula"  # It stands for a workbook's cell whose value was never worked out.
NO = ("0", "no", "n", "false", "negative", "neg", "absent")
YES = ("1", "yes", "y", "true", "positive", "pos", "present", "possible", "probable")
FINDINGS = dict.fromkeys(NO, False) | dict.fromkeys(YES, True)
SPLITS: dict[Split, tuple[str, ...]] = {"train": ("training",), "validation": ("val",), "test": ()}
RACES: dict[Race, tuple[str, ...]] = {
    "white": ("caucasian", "white or caucasian"),
    "black": ("african american", "black or african american"),
    "asian": (),
    "other": ("american indian or alaska native", "native hawaiian or other pacific islander", "multiple", "mixed"),
}
TREATMENTS: dict[Treatment, tuple[str, ...]] = {
    "prostatectomy": ("radical prostatectomy", "surgery", "rp", "rarp", "ralp"),
    "radiotherapy": ("radiation", "radiation therapy", "rt", "ebrt", "imrt", "sbrt", "brachytherapy"),
    "surveillance": ("active surveillance", "as"),
    "other": (),
}
VENDORS: dict[Vendor, str] = {
    "siemens": "siemens",
    "ge": r"\bge\b|general electric",
    "philips": "philips",
    "other": ".",
}


class Implausible(Exception):
    """A value that is understood but cannot be right. It is listed and counts as missing; the table still loads."""


class BareSum(Implausible):
    """A Gleason sum that needs its patterns, or its grade group, beside it."""

    GROUPS: ClassVar = {5: (1,), 7: (2, 3)}

    def __init__(self, total: int) -> None:
        super().__init__("it may be 3+4 or 4+3" if total == 7 else "it may be a sum or a grade group")
        self.total = total


def is_missing(cell: str) -> bool:
    return cell.casefold().strip("[]") in MISSING


def whole(cell: str) -> str:
    """Undo a spreadsheet's habit of writing 1234 as 1234.0."""
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", cell)


def plain(text: str) -> str:
    """Lower case, with one space for each run of spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", text).casefold()).strip()


def _one_of(words: Mapping[str, T], expected: str) -> Callable[[str], T]:
    def parse(cell: str) -> T:
        if (word := whole(cell)).startswith("-") or (word := plain(word).removesuffix(".")) not in words:
            raise ValueError(expected)
        return words[word]

    return parse


def _category(spellings: Mapping[T, tuple[str, ...]]) -> Callable[[str], T]:
    *others, last = map(str, spellings)
    words = {word: value for value, more in spellings.items() for word in (str(value), *more)}
    return _one_of(words, f"{', '.join(others)} or {last}")


finding = _one_of(FINDINGS, "yes or no, 1 or 0, positive or negative")
label = _one_of(FINDINGS, "yes or no, 1 or 0, positive or negative (readings from 0 to 3 go in an _mri column)")
# A radiologist's call, perhaps on four levels. Any level above negative is positive.
reading = _one_of(FINDINGS | {"2": True, "3": True}, "yes or no, or a level from 0 to 3")
margin = _one_of(FINDINGS | {"r0": False, "r1": True, "r2": True}, "yes or no, or R0 to R2")
nodes = _one_of(FINDINGS | {f"{of}n{n}": bool(n) for of in ("", "p", "c") for n in (0, 1)}, "yes or no, N0 or N1")
_outcome = _one_of(
    FINDINGS | {"recurred": True, "recurred/progressed": True, "diseasefree": False, "disease free": False},
    "yes or no, 1 or 0, positive or negative",
)
split = _category(SPLITS)
race = _category(RACES)
treatment = _category(TREATMENTS)


def recurrence(cell: str) -> bool:
    """cBioPortal writes it as 1:Recurred or 0:DiseaseFree."""
    return _outcome(re.sub(r"^[01]:(?=[A-Za-z])", "", cell))


def vendor(cell: str) -> Vendor | None:
    return next((name for name, words in VENDORS.items() if re.search(words, plain(cell))), None)


def tesla(cell: str) -> float:
    if not (found := re.fullmatch(r"(\d(?:[.,]\d+)?) ?(?:t|tesla)?", plain(cell))):
        raise ValueError("a field strength such as 1.5 or 3T")
    return float(found[1].replace(",", "."))


def stage(cell: str) -> str:
    found = re.fullmatch(r"c?t?([12][abc]?|3[ab]?|4)", whole(cell).casefold().replace(" ", ""))
    if not found:
        raise ValueError("a clinical T stage such as T1c or cT2a")
    return f"T{found[1]}"


def pathological_stage(cell: str) -> str:
    """It may run on into the N and M stages, as in pT3a N0."""
    text = whole(cell).casefold().replace(" ", "")
    found = re.fullmatch(r"y?p?t?(0|2[abc]?|3[ab]?|4[ab]?)\+?(?:[,/]?[pc]?[nmr][0-2x])*", text)
    if not found:
        raise ValueError("a pathological T stage such as pT2 or pT3a")
    return f"T{found[1]}"


def _each_lesion(cell: str) -> list[str]:
    """A cell may hold a value for each lesion, of which the highest counts."""
    return [part for part in re.split(r"\s*[,;|]\s*", whole(cell)) if not is_missing(part)]


def _level(prefix: str, least: int) -> Callable[[str], int | None]:
    def parse(cell: str) -> int | None:
        levels = [re.fullmatch(rf"(?:{prefix})? ?([{least}-5])", part.casefold()) for part in _each_lesion(cell)]
        if not all(levels):
            raise ValueError(f"a whole number from {least} to 5")
        return max((int(level[1]) for level in levels if level), default=None)

    return parse


pirads = _level("pi-?rads", 1)
grade_group = _level("gg|isup|grade group", 0)
pattern = _level("pattern", 0)


def gleason(cell: str) -> Gleason | None:
    lesions = _each_lesion(cell)
    try:
        return max(map(_one_gleason, lesions), key=lambda score: (score.group, score.primary or 0), default=None)
    except BareSum as bare:
        raise (Implausible(bare) if lesions[1:] else bare) from None  # Only a whole cell can be settled by others.


def _one_gleason(text: str) -> Gleason:
    text = re.sub(r"gleason|score|gs|\s", "", text.casefold())
    found = re.fullmatch(r"(?:(\d+)[=(])?\(?([0-5])\+([0-5])\)?(?:[=(](\d+)\)?)?", text)
    if found:
        primary, secondary = int(found[2]), int(found[3])
        if {int(total) for total in (found[1], found[4]) if total} - {primary + secondary}:
            raise Implausible("its patterns do not add up to its sum")
        return from_patterns(primary, secondary)
    if text in map(str, BareSum.GROUPS):
        raise BareSum(int(text))
    if text not in (sums := {"6": Gleason(1, 3, 3), "8": Gleason(4), "9": Gleason(5), "10": Gleason(5, 5, 5)}):
        raise ValueError("a Gleason score such as 3+4")
    return sums[text]


def from_patterns(primary: int, secondary: int) -> Gleason:
    total = primary + secondary
    if total == 0:
        return Gleason(0)
    if 0 in (primary, secondary) or (total == 7 and 5 in (primary, secondary)):
        raise Implausible(f"{primary}+{secondary} has no grade group")
    return Gleason(1 if total <= 6 else primary - 1 if total == 7 else 4 if total == 8 else 5, primary, secondary)
