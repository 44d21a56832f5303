"""Settle the columns of recurrence and of the time to it."""

from collections.abc import Sequence

from client.init.headings import Meaning, Open
from client.init.questions import Draft, Key, quoted
from client.init.survey import Column
from client.init.values import confirm, fits, map_column, read_as
from common.clinical.record import DAYS_IN

ENDS = {"recurrence": "recurrence", "followup": "recurrence or to the last contact"}
Time = tuple[Meaning, Column]


def is_time(meaning: Meaning) -> bool:
    return meaning.open is Open.UNIT or _unit(meaning) in DAYS_IN


def settle_disease_free(found: Sequence[Time], draft: Draft) -> None:
    """For a table whose only outcome is a disease-free status, with its time."""
    way = {
        meaning.name.replace("recurrence_", "followup_"): column
        for meaning, column in found
        if not meaning.open and fits(read_as(meaning.name, column))
    }
    if "recurrence" in way:
        text = f"Is the event in {quoted(way['recurrence'].header)} biochemical recurrence?"
        confirm(text, {"yes": way}, draft)


def settle_times(times: Sequence[Time], status: Column | None, draft: Draft) -> None:
    """`status` is the column of recurrence."""
    to_event = [(meaning, column) for meaning, column in times if meaning.name.startswith("recurrence")]
    to_last_contact = [time for time in times if time not in to_event]
    # One that men with no recurrence have too runs to the event or to censoring, and is all that is needed.
    if complete := [(meaning, column) for meaning, column in to_event if _covers_the_censored(column, status)]:
        _settle("followup", complete, draft)
    elif not to_event or _settle("recurrence", to_event, draft):
        _settle("followup", to_last_contact, draft)
    else:
        _settle("followup", to_last_contact, draft, " The last contact must not stand in for the time of a recurrence.")


def _covers_the_censored(time: Column, status: Column | None) -> bool:
    if status is None:
        return len(time.filled) > 0.9 * len(time.cells)
    recurred = read_as("recurrence", status).values
    filled = set(time.filled)
    others = [cell for cell, event in zip(time.cells, status.cells, strict=True) if not recurred.get(event, False)]
    # A 0 or a 9999 for every one of them is a stand-in.
    timed = [cell for cell in others if cell in filled]
    return 2 * len(timed) > len(others) and (len(set(timed)) > 1 or len(timed) == 1)


def _settle(until: str, times: Sequence[Time], draft: Draft, caution: str = "") -> bool:
    """Whether one was mapped. With a `caution`, none is without a question."""
    stated = [(meaning, column) for meaning, column in times if not meaning.open]
    offered = stated or times
    choices = {}
    for meaning, column in offered:
        for unit in DAYS_IN if meaning.open else [_unit(meaning)]:
            label = f"{quoted(column.header)}, in {unit}" if offered[1:] else f"in {unit}"
            if stated or fits(read_as(f"{until}_{unit}", column)):
                choices[label] = {f"{until}_{unit}": column}
    if len(stated) == 1 and not caution:
        meaning, column = stated[0]
        map_column(f"{until}_{_unit(meaning)}", column, draft)
    elif choices:
        confirm(f"How is the time to {ENDS[until]} given?{caution}", choices, draft)
    return any(Key.column(f"{until}_{unit}") in draft.settings for unit in DAYS_IN)


def _unit(meaning: Meaning) -> str:
    return meaning.name.rpartition("_")[2]
