"""Map a column once its values fit, and ask what its unknown words and its notation mean."""

from collections.abc import Sequence
from functools import partial

from client.init.questions import LEAVE_UNREAD, Draft, Key, Option, Question, quoted, sample_line
from client.init.survey import Column
from common.clinical import cells, columns
from common.clinical.notation import Notation
from common.clinical.rows import MAX_UNREADABLE_SHARE, ColumnReader, Reading

MAX_WORDS_ASKED = 6
LEVELS: dict[str, Sequence[str]] = {"race": [*cells.RACES], "treatment": [*cells.TREATMENTS], "split": [*cells.SPLITS]}
NOTATIONS = {
    "date_order": ("Do these dates have the day or the month first?", {"day_first": "day", "month_first": "month"}),
    "decimal_mark": ("What is the decimal mark in these numbers?", {".": "a point", ",": "a comma"}),
}


def read_as(name: str, column: Column, draft: Draft | None = None) -> Reading:
    """As `client check` would, under the draft's codes."""
    codes = draft.section(f"data.codes.{name}") if draft else {}
    notation = Notation().completed_by(column.filled, column.filled)
    reader = ColumnReader(name, partial(columns.parse, name), notation, {k: str(v) for k, v in codes.items()})
    return reader.read(column.cells)


def fits(reading: Reading) -> bool:
    """Whether no more than a few of its cells are wrong for it."""
    wrong = reading.count({*reading.unreadable, *reading.implausible} - {cells.UNSAVED_FORMULA})
    filled = reading.counts.total()
    return wrong <= MAX_UNREADABLE_SHARE * filled or (wrong == 1 and filled > 2)


def may_fit(name: str, column: Column) -> bool:
    """Perhaps only once its words are explained."""
    reading = read_as(name, column)
    return fits(reading) or (bool(_levels(name)) and len(reading.unreadable) <= MAX_WORDS_ASKED)


def map_column(name: str, column: Column, draft: Draft) -> None:
    """Read it as our column `name`, unless too many of its cells stay unexplained."""
    key = Key.column(name)
    header = quoted(column.header)
    if read_as(name, column).may_be_one_and_two and not draft.ask(_one_and_two(name, column)):
        draft.settings[key] = column.header  # The check stops at it until the question is answered.
        return
    unknown = read_as(name, column, draft).unreadable
    if _levels(name) and len(unknown) <= MAX_WORDS_ASKED:
        for word in unknown:
            draft.ask(_unknown_word(name, column, word))
    reading = read_as(name, column, draft)
    if fits(reading):
        draft.settings[key] = column.header
        return
    draft.settings.pop(key, None)
    example = quoted(next(iter(reading.unreadable | reading.implausible))[:40])
    text = f"{header} is left unread, since values such as {example} are no {name}; see [data.codes] in docs/tables.md."
    draft.open_questions.append(Question(text, [Option("once its values are mapped", {key: column.header})]))


def settle_notation(mapped: Sequence[tuple[str, Column]], draft: Draft) -> None:
    """Ask only if none of the mapped columns shows the order of dates, or the decimal mark."""
    numbers = [(name, column) for name, column in mapped if name in columns.NUMBERS]
    dates = [(name, column) for name, column in mapped if name in columns.DATES]
    notation = Notation().completed_by(
        {cell for _, column in numbers for cell in column.filled},
        {cell for _, column in dates for cell in column.filled},
    )
    for setting, group in (("date_order", dates), ("decimal_mark", numbers)):
        samples = []
        for name, column in group:
            if doubtful := ColumnReader(name, partial(columns.parse, name), notation).read(column.cells).ambiguous:
                samples.append(sample_line(column.header, doubtful))
        if samples:
            text, labels = NOTATIONS[setting]
            options = [Option(label, {Key.data(setting): value}) for value, label in labels.items()]
            draft.ask(Question(text, options, samples))


def _levels(name: str) -> Sequence[str]:
    return ("yes", "no") if columns.is_yes_or_no(name) else LEVELS.get(name, ())


def _one_and_two(name: str, column: Column) -> Question:
    one = Key.code(name, "1")
    two = Key.code(name, "2")
    options = [
        Option("1 is yes and 2 is no", {one: "yes", two: "no"}),
        Option("1 is no and 2 is yes", {one: "no", two: "yes"}),
        Option("both are yes", {one: "yes", two: "yes"}),
    ]
    return Question(f"{quoted(column.header)} has 2s and no 0. How is it coded?", options, [column.sample])


def _unknown_word(name: str, column: Column, word: str) -> Question:
    key = Key.code(name, cells.whole(word))
    options = [*(Option(level, {key: level}) for level in _levels(name)), Option("missing", {key: ""})]
    return Question(f"What does {quoted(word[:60])} mean in {quoted(column.header)}?", options, [column.sample])


def confirm(text: str, choices: dict[str, dict[str, Column]], draft: Draft) -> None:
    """Ask which of several ways to read some columns is right. A way has a label, and the columns by our names."""
    options = [
        Option(label, {Key.column(name): column.header for name, column in way.items()})
        for label, way in choices.items()
    ]
    shown = dict.fromkeys(column for way in choices.values() for column in way.values())
    option = draft.ask(Question(text, [*options, LEAVE_UNREAD], [column.sample for column in shown]))
    for name, column in choices.get(option.label, {}).items() if option else ():
        map_column(name, column, draft)
