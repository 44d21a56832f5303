"""What a header says: those of hospitals' own sheets, of registries (SEER, NCDB), REDCap, cBioPortal and TCGA.

A header is a topic with words around it. They are mere filler, or tell where the value comes from.
"""

import re
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from functools import cache
from itertools import combinations

from common.clinical.cells import plain
from common.clinical.columns import COLUMNS, ON_REQUEST

MAX_HEADER = 100


class Source(Enum):
    """Each value is the pattern of its words. Of two in one header the earlier counts: biopsy pathology is a biopsy."""

    MRI = "mpmri|mri|mr|radiology|radiological|imaging"
    BEFORE_TREATMENT = (
        "biopsy|bx|clinical|clin|preoperative|preop|presurgery|pretreatment|pretx|before|baseline|initial|diagnosis"
        "|predx|dx"
    )
    SURGERY = (
        "pathological|pathologic|pathology|path|specimen|surgical|surgery|radicalprostatectomy|prostatectomy|rarp|rp"
        "|postoperative|postop|final"
    )


class Open(Enum):
    """What the header leaves open."""

    SOURCE = auto()  # biopsy or specimen; clinical or pathological
    UNIT = auto()


class IdRank(IntEnum):
    """How surely a header is that of the patients' IDs."""

    NONE = 0
    SOME_ID = 1  # It may be an exam's, or a row's.
    PATIENT = 2
    TCGA_BARCODE = 3


@dataclass(frozen=True)
class Meaning:
    name: str  # our column; with `open`, that of before treatment, or a time without its unit
    open: Open | None = None
    disease_free: bool = False  # It may count other events than biochemical recurrence.


FILLER = (
    "at|on|of|the|in|status|score|value|level|results?|category|indicator|code|present|event|case|patient|overall"
    "|highest|max|ajcc|tnm|derived|years|yrs|ngml|ugl|yn|yesno|01|0no1yes|1yes0no|1yes2no|1no2yes|forprostatecancer"
)
AFFIX = f"(?:{'|'.join(source.value for source in Source)}|{FILLER})"
NUMBER_OF = "(?:(?:number|num|no|n)(?:of)?)?"
TAKEN = "(?:total|taken|examined|sampled)"
GLEASON = "gleason(?:patterns?|grade)?"
TREATED = "(?:treatment|surgery|operation|(?:radical)?prostatectomy|rarp|rp)"
LABELS = {
    "epe": "epe|ece|extra(?:capsular|prostatic)(?:extension|spread)|capsularpenetration",
    "svi": "svi|(?:sv|seminalvesicles?)(?:invasion|involvement)|invasion(?:of)?seminalvesicles?",
}
Names = dict[Source | None, str]  # our column, by the header's source


def _anywhere(name: str) -> Names:
    return dict.fromkeys((None, *Source), name)


def _before_treatment(name: str) -> Names:
    return dict.fromkeys((None, Source.BEFORE_TREATMENT, Source.MRI), name)


def _finding(name: str) -> Names:
    return {None: name, Source.SURGERY: f"{name}_pathology", Source.MRI: f"{name}_mri"}


def _either(before: str, after: str) -> Names:
    """A header that names neither source leaves it open."""
    return {Source.BEFORE_TREATMENT: before, Source.SURGERY: after}


# Matched against a header in lower case and without its punctuation.
TOPICS: dict[str, Names] = {
    **{f"(?:{spelling}){{1,2}}": _finding(label) for label, spelling in LABELS.items()},
    "age(?:at(?:index|treatment))?y?": _anywhere("age"),
    "race": {None: "race"},
    "(?:i|t|total|serum)?psa(?:lab)?|prostatespecificantigen(?:psa)?": _before_treatment("psa"),
    "gleason(?:sum|patterns|total)?|g?gs": _either("gleason", "specimen_gleason"),
    f"primary{GLEASON}|{GLEASON}(?:primary|1)|primarypattern|gg1": _either(
        "gleason_primary", "specimen_gleason_primary"
    ),
    f"secondary{GLEASON}|{GLEASON}(?:secondary|2)|secondarypattern|gg2": _either(
        "gleason_secondary", "specimen_gleason_secondary"
    ),
    "isup(?:grade)?(?:group|gg)?|(?:gleason)?gradegroup|ggg?": _either("grade_group", "specimen_grade_group"),
    "t|(?:t|tumou?r)?stage|eod2018t|americanjointcommitteeoncancertumorstage": _either("clinical_t", "pathological_t"),
    "ct(?:stage)?": {None: "clinical_t", Source.BEFORE_TREATMENT: "clinical_t"},
    "pt(?:stage|nm)?": {None: "pathological_t", Source.SURGERY: "pathological_t"},
    "n|nstage": _either("clinical_nodes", "nodes"),
    "cn(?:stage)?": {None: "clinical_nodes"},
    "pn(?:stage)?|(?:pos(?:itive)?)?(?:lymph)?nodes?(?:invasion|involvement|positive)?|nodal|lni?": {
        None: "nodes",
        **_either("clinical_nodes", "nodes"),
    },
    f"{NUMBER_OF}(?:pos(?:itive)?(?:biopsy)?cores|corespos(?:itive)?)": _before_treatment("cores_positive"),
    f"(?:total{NUMBER_OF}|numberof|n)(?:biopsy)?cores|{NUMBER_OF}cores{TAKEN}": _before_treatment("cores_total"),
    "(?:index)?(?:lesion)?pirads(?:v2|v21)?": _before_treatment("pirads"),
    "cspca|clinicallysignificant(?:prostate)?cancer": _before_treatment("cspca"),
    "fam(?:ily)?(?:history|hx)(?:of)?(?:pca|prostatecancer)?": {None: "family_history"},
    "dre|abnormaldre|dreabnormal": _before_treatment("abnormal_dre"),
    "(?:prior|previous)negativebiopsy": {None: "prior_negative_biopsy"},
    "(?:scanner)?(?:vendor|manufacturer)": _before_treatment("vendor"),
    "(?:magnetic)?fieldstrength(?:t|tesla)?": _before_treatment("field_strength_tesla"),
    "(?:primary)?treatment(?:type|modality)?": {None: "treatment"},
    "adt|androgendeprivation(?:therapy)?": {None: "adt"},
    "(?:pos(?:itive)?)?(?:surgical|resection)?margins?(?:positive)?|psm|sms|residualtumou?r": {
        None: "margin",
        Source.SURGERY: "margin",
    },
    "(?:bcr|(?:biochemical)?recurrence|biochemical(?:failure|relapse)){1,2}": {None: "recurrence"},
    "date": {Source.MRI: "mri_date"},
    "(?:scan|exam)date|dateof(?:scan|exam)": _before_treatment("mri_date"),
    f"{TREATED}date|date(?:of)?{TREATED}": {None: "treatment_date"},
    "(?:radiotherapy|radiation|rt)enddate": {None: "rt_end_date"},
    "(?:bcr|(?:biochemical)?recurrence)date|dateof(?:bcr|(?:biochemical)?recurrence)": {None: "recurrence_date"},
    "(?:dateof)?last(?:followup|fu|contact)(?:date)?|(?:followup|fu)date": {None: "followup_date"},
}
UNITS = {"days": "days", "months": "months|mos", "years": "years|yrs"}
FOLLOWUP = "(?:last)?(?:followup|fu|contact)"
RECURRENCE = "(?:first)?(?:bcr|(?:biochemical)?(?:recurrence|relapse)|biochemicalfailure)(?:first)?"
LENGTH = "(?:time|duration|length|free|survival|to|of|in)*"
DISEASE_FREE = "(?:dfs|rfs|diseasefree(?:survival)?)"
ID = "(?:id|identifier|no|nr|num|number|code)"
ID_HEADERS = {
    IdRank.TCGA_BARCODE: "bcrpatientbarcode",
    IdRank.PATIENT: (
        f"(?:patient|pat|pt|subject|participant|record|hospital|nhs){ID}|patient|subject|participant|mrn|pid"
        "|medicalrecordnumber|(?:case)?submitterid|pufcaseid"
    ),
    IdRank.SOME_ID: f"(?:case|study|sample)?{ID}|case|.*accession{ID}?",
}
OWN_NAMES = {name.replace("_", ""): name for name in (*COLUMNS, *ON_REQUEST)}
EXAM_ID = f"(?:study|exam|scan){ID}|accession{ID}?"


def squeezed(header: str) -> str:
    """In lower case, without punctuation, and without the "Recode (2010+)" that SEER puts after a name."""
    return re.sub(r"[\W_]+", "", re.sub(r" recode\b.*|\(\d{4}\+\)", "", header[:MAX_HEADER].casefold()))


def id_rank(header: str) -> IdRank:
    return next((rank for rank, pattern in ID_HEADERS.items() if re.fullmatch(pattern, squeezed(header))), IdRank.NONE)


def names_an_exam(header: str) -> bool:
    return re.fullmatch(EXAM_ID, squeezed(header)) is not None


def names_an_operation(header: str) -> bool:
    """Such as the date of surgery, or the PSA before it."""
    return re.search(r"surgery|operation|prostatectomy|pre ?op|\b(?:ra)?rp\b", plain(header)) is not None


def mentions(label: str, header: str) -> bool:
    """Whether some run of the header's words spells EPE or SVI, whatever else it says."""
    words = re.findall(r"[^\W_]+", header[:MAX_HEADER].casefold())
    runs = ("".join(words[start:stop]) for start, stop in combinations(range(len(words) + 1), 2))
    return any(re.fullmatch(LABELS[label], run) for run in runs)


def source_in(description: str) -> Source | None:
    """Where a sentence about a column names one source only."""
    words = re.findall(r"[^\W_]+", description.casefold())
    named = [source for source in Source if any(re.fullmatch(source.value, word) for word in words)]
    return named[0] if len(named) == 1 else None


@cache
def meaning_of(header: str) -> Meaning | None:
    """None for a header that is none of ours, and for IDs."""
    word = squeezed(header)
    outcome = _outcome(word)
    if outcome and not outcome.open:  # With a unit, "recurrence" is a time.
        return outcome
    own = own_name(header)
    return _topic(word) or outcome or (Meaning(own) if own and own != "patient" else None)


def own_name(header: str) -> str | None:
    """The one of our column names that it is, in any case and punctuation."""
    return OWN_NAMES.get(squeezed(header))


def _topic(word: str) -> Meaning | None:
    for topic, names in TOPICS.items():
        found = re.fullmatch(f"({AFFIX}{{0,5}}?)(?:{topic})({AFFIX}{{0,5}})", word)
        if not found:
            continue
        around = {affix for part in found.groups() for affix in re.findall(AFFIX, part)}
        source = next((s for s in Source if any(re.fullmatch(s.value, affix) for affix in around)), None)
        if source in names:
            return Meaning(names[source])
        if source is None and Source.BEFORE_TREATMENT in names:
            return Meaning(names[Source.BEFORE_TREATMENT], Open.SOURCE)
    return None


def _outcome(word: str) -> Meaning | None:
    """The times of follow-up and of recurrence, and cBioPortal's disease-free status."""
    if re.fullmatch(f"{DISEASE_FREE}status", word):
        return Meaning("recurrence", disease_free=True)
    unit = next((unit for unit, pattern in UNITS.items() if re.search(pattern, word)), None)
    rest = re.sub(UNITS[unit], "", word) if unit else word
    events = f"{RECURRENCE}|{RECURRENCE}(?:or)?{FOLLOWUP}|{FOLLOWUP}(?:or)?{RECURRENCE}"
    for until, topic in (("followup", FOLLOWUP), ("recurrence", events), ("recurrence", DISEASE_FREE)):
        if re.fullmatch(f"{LENGTH}(?:{topic}){LENGTH}", rest):
            name = f"{until}_{unit}" if unit else until
            return Meaning(name, None if unit else Open.UNIT, disease_free=topic == DISEASE_FREE)
    return None
