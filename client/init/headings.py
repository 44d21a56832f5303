"""Match a table's headers to our column names. A match is sure only if the header and all of its values fit."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from common.clinical import cells, columns
from common.clinical.cells import Implausible
from common.clinical.notation import Ambiguous, Notation
from common.clinical.patient import unpadded
from common.clinical.sheet import Sheet, first_sheet
from common.errors import UserError

EPE = "epe|ece|extra(?:capsular|prostatic)extension|capsularpenetration"
SVI = "svi|seminalvesicles?invasion|invasionseminalvesicles?"
PATHOLOGY, MRI = "(?:path(?:ology|ological|ologic)?|specimen|surgical)", "(?:on)?(?:mri?|radiology)"
# Matched against a whole header, in lower case and without its punctuation. Our own names always match.
SPELLINGS = {
    "patient": "(?:patient|case|subject|study|record|participant)?(?:id|no|number)|mrn|medicalrecordnumber|subject",
    "epe": f"(?:{EPE})(?:epe|ece)?",
    "svi": f"(?:{SVI})(?:svi)?",
    **{
        f"{name}_pathology": f"{PATHOLOGY}(?:{s})|(?:{s})(?:on)?{PATHOLOGY}" for name, s in (("epe", EPE), ("svi", SVI))
    },
    **{f"{name}_mri": f"{MRI}(?:{s})|(?:{s}){MRI}" for name, s in (("epe", EPE), ("svi", SVI))},
    "age": "(?:patient)?age(?:at(?:mri|diagnosis|surgery|prostatectomy|treatment))?(?:years|yrs|y)?",
    "psa": "(?:preop(?:erative)?|pretreatment|baseline|initial|i)?psa(?:atdiagnosis)?(?:ngml)?",
    "gleason": "(?:biopsy|bx)?gleason(?:score)?(?:biopsy)?",
    "gleason_primary": "(?:biopsy|bx)(?:primarygleason|gleasonprimary)",
    "gleason_secondary": "(?:biopsy|bx)(?:secondarygleason|gleasonsecondary)",
    "specimen_gleason": f"(?:{PATHOLOGY}|rp|prostatectomy)gleason(?:score)?",
    "grade_group": "(?:biopsy|bx)?(?:isup|isupgrade|isupgradegroup|gradegroup)",
    "clinical_t": "clinical(?:t|tstage|stage)|ctstage",
    "cores_positive": "(?:numberof)?positivecores",
    "cores_total": "totalcores|numberofcores|corestaken",
    "pirads": "(?:lesion)?pirads(?:score|v2|v21)?",
    "cspca": "(?:case)?cspca",
    "mri_date": "dateofmri|scandate|examdate",
    "treatment": "(?:primary)?treatment(?:type)?",
    "treatment_date": "dateof(?:treatment|surgery|prostatectomy)|(?:surgery|prostatectomy|rp)date",
    "rt_end_date": "(?:radiotherapy|radiation)enddate",
    "margin": "(?:positive)?(?:surgical)?margins?(?:status)?|psm",
    "nodes": "(?:positive)?lymphnodes?(?:invasion|status)?|lni",
    "recurrence": "bcr|biochemicalrecurrence(?:bcr)?",
    "recurrence_date": "bcrdate|dateof(?:bcr|recurrence)",
    "followup_date": "(?:dateof)?lastfollowup(?:date)?",
    "followup_months": "monthsoffollowup",
    "followup_days": "daysoffollowup",
}


@dataclass
class Matches:
    sheet: Sheet
    sure: dict[str, str] = field(default_factory=dict)  # the header, by our name
    unknown_words: dict[str, tuple[str, list[str]]] = field(default_factory=dict)  # the header and its words
    rivals: dict[str, list[str]] = field(default_factory=dict)  # several headers fit
    unsettled: set[str] = field(default_factory=set)  # "date_order", "decimal_mark"

    @property
    def patients(self) -> list[str]:
        place = self.sheet.header.index(self.sure["patient"])
        return [cells.whole(row[place]) for _, row in self.sheet.rows if row[place]]


def find_header(path: Path) -> Sheet:
    def several(row: list[str]) -> bool:
        return sum(map(bool, row)) > 1

    sheet = first_sheet(path, lambda row: several(row) and any(map(_names_for, row))) or first_sheet(path, several)
    if sheet is None:
        raise UserError(f"{path} has no header row; it needs a column of patient IDs and at least one other.")
    return sheet


def match_columns(sheet: Sheet, image_ids: Collection[str]) -> Matches:
    """`image_ids` are the names under which images were found; they tell which column holds the IDs."""
    matches, fitting = Matches(sheet), dict[str, list[str]]()
    for header in sheet.header:
        for name in _names_for(header):
            fitting.setdefault(name, []).append(header)
    values = {header: {row[place] for _, row in sheet.rows} for place, header in enumerate(sheet.header) if header}
    fitting["patient"] = _id_columns(values, fitting.get("patient", []), set(map(unpadded, image_ids)), len(sheet.rows))
    numbers, dates = (
        {v for n in names for h in fitting.get(n, ()) for v in values[h]} for names in (columns.NUMBERS, columns.DATES)
    )
    notation = Notation().completed_by(numbers, dates)
    for name in (name for name in columns.COLUMNS if fitting.get(name)):
        header, *others = fitting[name]
        if others:
            matches.rivals[name] = fitting[name]
        elif name != "patient" and (words := _not_understood(name, values[header], notation, matches.unsettled)):
            matches.unknown_words[name] = header, words
        else:
            matches.sure[name] = header
    return matches


def _names_for(header: str) -> list[str]:
    word = re.sub(r"[\W_]+", "", header.casefold())
    own = [name for name in columns.COLUMNS if name.replace("_", "") == word]
    return own or [name for name, spelling in SPELLINGS.items() if re.fullmatch(spelling, word)]


def _id_columns(values: dict[str, set[str]], by_name: list[str], image_ids: set[str], rows: int) -> list[str]:
    """Row numbers can pass for parts of IDs, so longer matches count more, and a header that says ID double."""
    scores = {
        header: sum(map(len, {unpadded(cells.whole(cell)) for cell in found} & image_ids)) * (1 + (header in by_name))
        for header, found in values.items()
        if header in by_name or (len(found) > 0.9 * rows and not _names_for(header))
    }
    best = max(scores.values(), default=0)
    return [header for header, score in scores.items() if score == best] if best else by_name


def _not_understood(name: str, found: set[str], notation: Notation, unsettled: set[str]) -> list[str]:
    words = []
    for cell in sorted(cell for cell in found if not cells.is_missing(cell)):
        try:
            columns.parse(name, cell, notation)
        except Ambiguous:
            unsettled.add("date_order" if name in columns.DATES else "decimal_mark")
        except ValueError:
            words.append(cell)
        except Implausible:
            continue  # The check lists these.
    return words
