"""Settle which column tells whose each row is."""

import re
from collections.abc import Collection, Sequence

from client.init.headings import IdRank, id_rank, names_an_exam
from client.init.questions import Draft, Key, Option, Question, quoted
from client.init.survey import Column
from common.clinical import cells
from common.clinical.patient import unpadded

MAX_OFFERED = 6
MIN_DISTINCT_SHARE = 0.9  # of the rows, in a column of IDs whose header does not say so
WEIGHTS = {IdRank.NONE: 1, IdRank.SOME_ID: 2, IdRank.PATIENT: 4, IdRank.TCGA_BARCODE: 4}
PATIENT = Key.column("patient")
NUMBER_ROWS = Option("there is none; number the rows", {Key.data("number_rows"): True})


def settle_identity(columns: Sequence[Column], image_ids: Collection[str], draft: Draft) -> Column | None:
    """The column of patient IDs, if there is one. `image_ids` are the names under which images were found."""
    named = [column for column in columns if id_rank(column.header) and (column.filled or not column.cells)]
    unnamed = [column for column in columns if column not in named and _could_be_ids(column)]
    sure = _best_ranked(_naming_the_images([*named, *unnamed], image_ids) or named)
    if len(sure) == 1:
        draft.settings[PATIENT] = sure[0].header
    elif offered := (sure or unnamed)[:MAX_OFFERED]:
        options = [Option(quoted(column.header), {PATIENT: column.header}) for column in offered]
        samples = [column.sample for column in offered]
        draft.ask(Question("Which column holds the patients' IDs?", [*options, NUMBER_ROWS], samples))
    else:
        draft.settings.update(NUMBER_ROWS.settings)
        draft.remarks.append("No column holds IDs, so patients are numbered in the table's order. Keep that order.")

    chosen = next((column for column in columns if column.header == draft.settings.get(PATIENT)), None)
    if chosen and not _is_unique(chosen):
        exams = [column for column in columns if names_an_exam(column.header) and _is_unique(column)]
        dated = any(column.meaning and column.meaning.name == "mri_date" for column in columns)
        if dated and len(exams) == 1:
            draft.settings[Key.column("exam_id")] = exams[0].header
    return chosen


def _is_unique(column: Column) -> bool:
    return len(set(column.filled)) == len(column.filled) > 0


def _could_be_ids(column: Column) -> bool:
    distinct = set(map(cells.whole, column.filled))
    measured = any(re.fullmatch(r"-?\d*[.,]\d+|-\d+", cell) for cell in distinct)
    return not (column.meaning or measured) and len(distinct) > MIN_DISTINCT_SHARE * len(column.cells)


def _naming_the_images(columns: Sequence[Column], image_ids: Collection[str]) -> list[Column]:
    """Row numbers can pass for parts of IDs, so longer matches count more, as do headers that say ID.

    A patient's ID thus wins over his exam's where files carry both, and he cannot be in both training and test.
    """
    found = set(map(unpadded, image_ids))

    def score(column: Column) -> int:
        matches = {unpadded(cells.whole(cell)) for cell in column.filled} & found
        return sum(map(len, matches)) * WEIGHTS[id_rank(column.header)]

    best = max(map(score, columns), default=0)
    return [column for column in columns if best and score(column) == best]


def _best_ranked(columns: Sequence[Column]) -> list[Column]:
    best = max((id_rank(column.header) for column in columns), default=IdRank.NONE)
    return [column for column in columns if id_rank(column.header) == best]
