"""Map a table's columns to ours. A match is sure only if both the header and the values fit; else it is a question."""

import re
from collections import defaultdict
from collections.abc import Sequence

from client.init.grades import GRADES, settle_grades
from client.init.headings import LABELS, Meaning, Source, mentions, names_an_operation, own_name, source_in
from client.init.outcomes import is_time, settle_disease_free, settle_times
from client.init.questions import Draft, Key, Option, Question, quoted
from client.init.survey import Column
from client.init.values import confirm, fits, map_column, may_fit, read_as, settle_notation
from common.clinical import cells
from common.clinical.columns import COLUMNS

STAGES = {"clinical_t": "the clinical T stage (cT)", "pathological_t": "the pathological T stage (pT)"}
NODES = {"clinical_nodes": "the clinical N stage (cN)", "nodes": "the pathological N stage (pN)"}
# Only a man who had surgery has one of these.
SURGICAL = (
    *("epe_pathology", "svi_pathology", "pathological_t", "margin"),
    *(f"specimen_{name}" for name in GRADES),
)
HINTS_OF_SURGERY = (*SURGICAL, "epe", "svi", "nodes", "treatment", "treatment_date")
MIN_OPERATED_SHARE = 0.8
Found = Sequence[tuple[Meaning, Column]]


def map_columns(columns: Sequence[Column], draft: Draft) -> None:
    """The column of IDs is settled already."""
    taken = draft.section("data.columns").values()
    found = [(c.meaning, c) for c in columns if c.meaning and c.filled and c.header not in taken]
    if _is_in_our_terms(found, draft):
        found = [(Meaning(meaning.name), column) for meaning, column in found]
    disease_free = [(meaning, column) for meaning, column in found if meaning.disease_free]
    found = [pair for pair in found if pair not in disease_free]
    times = [(meaning, column) for meaning, column in found if is_time(meaning)]
    stages = [(meaning, column) for meaning, column in found if meaning.name in STAGES]
    grades = [(m.name, column) for m, column in found if m.name in GRADES and m.open]
    candidates = defaultdict(list)
    for meaning, column in found:
        if not (meaning.open or is_time(meaning) or meaning.name in STAGES):
            candidates[meaning.name].append(column)

    for name, rivals in candidates.items():
        _choose(name, rivals, draft)
    _settle_stages(stages, draft)
    for label in LABELS:
        _look_further(label, columns, draft)
    _settle_nodes([column for meaning, column in found if meaning.open and meaning.name in NODES], draft)
    has_surgery = any(m.name in HINTS_OF_SURGERY or names_an_operation(column.header) for m, column in found)
    settle_grades(grades, has_surgery, draft)
    if "recurrence" not in candidates:
        settle_disease_free(disease_free, draft)
    if not any(is_time(Meaning(name)) for name in _mapped(columns, draft)):  # A disease-free status brings its own.
        settle_times(times, _mapped(columns, draft).get("recurrence"), draft)
    if "treatment" not in candidates:
        _settle_treatment(_mapped(columns, draft), draft)
    settle_notation(list(_mapped(columns, draft).items()), draft)
    _keep_unread(columns, draft)


def _is_in_our_terms(found: Found, draft: Draft) -> bool:
    """Whether it was made for us, so that a plain `gleason` is the biopsy's. Its specimens must then have their own."""
    names = {own_name(column.header) for _, column in found}
    has_specimen_grade = any(f"specimen_{grade}" in names for grade in GRADES)
    has_our_ids = own_name(str(draft.settings.get(Key.column("patient")))) == "patient"
    return has_our_ids and None not in names and (has_specimen_grade or names.isdisjoint(SURGICAL))


def _mapped(columns: Sequence[Column], draft: Draft) -> dict[str, Column]:
    by_header = {column.header: column for column in columns}
    return {name: by_header[str(header)] for name, header in draft.section("data.columns").items() if header}


def _choose(name: str, rivals: Sequence[Column], draft: Draft) -> None:
    rivals = [column for column in rivals if may_fit(name, column)] or rivals[:1]
    if all(column.cells == rivals[0].cells for column in rivals):
        map_column(name, rivals[0], draft)
    else:
        confirm(f"Which column is {name}?", {quoted(column.header): {name: column} for column in rivals}, draft)


def _settle_stages(stages: Found, draft: Draft) -> None:
    candidates = defaultdict(list)
    doubtful = []
    for meaning, column in stages:
        names = [name for name in _possible_stages(meaning, column) if fits(read_as(name, column))]
        may_be_codes = not own_name(column.header) and all(cells.whole(cell).isdigit() for cell in column.filled)
        if len(names) == 1 and not may_be_codes:
            candidates[names[0]].append(column)
        elif names:
            doubtful.append((column, names, may_be_codes))
        elif not meaning.open:
            draft.remarks.append(f"{column.sample} are no T stages, so that column is not read.")
    if all({Key.column(label), Key.column(f"{label}_pathology")} & draft.settings.keys() for label in ("epe", "svi")):
        candidates.pop("pathological_t", None)  # Their own columns say more.
    for name, rivals in candidates.items():
        _choose(name, rivals, draft)
    for column, names, may_be_codes in doubtful:
        choices = {STAGES[name]: {name: column} for name in names if Key.column(name) not in draft.settings}
        caution = " If its numbers are codes, so that 2 is not simply T2, leave it unread." if may_be_codes else ""
        if choices:
            confirm(f"Which stage is {quoted(column.header)}?{caution}", choices, draft)


def _possible_stages(meaning: Meaning, column: Column) -> Sequence[str]:
    """By its header, or else by its cells' prefix or its description."""
    if not meaning.open:
        return [meaning.name]
    prefixes = {found[0] for cell in column.filled if (found := re.match("[cp]", cell.casefold()))}
    source = source_in(column.description)
    if prefixes == {"p"} or (not prefixes and source is Source.SURGERY):
        return ["pathological_t"]
    if prefixes == {"c"} or any(cell.casefold().endswith("1c") for cell in column.filled):  # There is no pT1.
        return ["clinical_t"]
    return list(STAGES)


def _look_further(label: str, columns: Sequence[Column], draft: Draft) -> None:
    """With no sure column for EPE or SVI, offer those that mention it among words that we do not know."""
    names = {f"{label}_pathology": "from pathology", f"{label}_mri": "as read on MRI"}
    if not {*draft.settings, *draft.open_keys}.isdisjoint(map(Key.column, (label, "pathological_t", *names))):
        return
    choices = {
        f"{quoted(column.header)}, {source}": {name: column}
        for column in columns
        if column.filled and mentions(label, column.header)
        for name, source in names.items()
        if may_fit(name, column)
    }
    if choices:
        confirm(f"Which column is {label.upper()}?", choices, draft)


def _settle_nodes(unstated: Sequence[Column], draft: Draft) -> None:
    for column in unstated:
        choices = {label: {name: column} for name, label in NODES.items() if Key.column(name) not in draft.settings}
        if choices and fits(read_as("nodes", column)):
            confirm(f"Which stage is {quoted(column.header)}?", choices, draft)


def _settle_treatment(mapped: dict[str, Column], draft: Draft) -> None:
    """For a table with no column of treatments."""
    proofs = [column for name, column in mapped.items() if name in SURGICAL]
    hints = [column for column in mapped.values() if names_an_operation(column.header)]
    prostatectomy = {Key("data.constants", "treatment"): "prostatectomy"}
    if _filled_share(proofs) == 1:
        draft.settings.update(prostatectomy)
        draft.remarks.append("Every patient has a finding from surgery, so treatment is set to prostatectomy.")
    elif _filled_share(proofs + hints) >= MIN_OPERATED_SHARE:
        options = [Option("yes", prostatectomy), Option("no")]
        samples = [column.sample for column in proofs + hints]
        draft.ask(Question("No column gives the treatment. Did every patient have a prostatectomy?", options, samples))


def _filled_share(columns: Sequence[Column]) -> float:
    """Of the rows that have a value in any of these."""
    rows = [not all(map(cells.is_missing, row)) for row in zip(*(column.cells for column in columns), strict=True)]
    return sum(rows) / len(rows) if rows else 0


def _keep_unread(columns: Sequence[Column], draft: Draft) -> None:
    """A header that is one of our names is read unless the config says not to."""
    claimed = draft.section("data.columns").values()
    unmapped = {cells.plain(column.header) for column in columns if column.filled and column.header not in claimed}
    for name in COLUMNS[1:]:
        if cells.plain(name) in unmapped:
            draft.settings.setdefault(Key.column(name), "")
