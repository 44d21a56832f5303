"""What became of every patient: in the study as a whole, and in one figure."""

from collections.abc import Iterator
from functools import partial
from typing import get_args

from common.clinical.eligibility import Rule
from common.stats.flow import REASON_WORDS, Flow, absences_in_words, exclusions_in_words
from server.report.blocks import Blocks, Cell, Figure, Json, Rows, Table, Text, headcount, model_title, title
from server.report.figures.flow import patient_flow

ARMS = {"in_sample": "Training and validation", "test": "Test", "held_out": "Held out"}
ROUNDED = "A count after ~ is rounded, and one after < is under that number and may be nobody."


def study_flow(results: Json) -> Blocks:
    flows = {_name(key): Flow.model_validate(found) for key, found in results["flow"].items()}
    yield _figure(flows)
    rows: Rows = [
        [name, site, headcount(dict(own.usable)), exclusions_in_words(own.left_out) or "nobody"]
        for name, flow in flows.items()
        for site, own in flow.sites.items()
    ]
    note = f"{ROUNDED} Each patient counts under the first reason that holds. Each site's own list names them."
    yield Table("flow", "Every patient, by site", ["For", "Site", "Usable", "Left out"], rows, note, labels=2)


def _name(key: str) -> str:
    return "Analyses" if key == "analyses" else model_title(key)


def _figure(flows: dict[str, Flow]) -> Figure:
    """Those who are not eligible, or whom a site excludes, are the same for every task."""
    shared = (*get_args(Rule), "row")
    first = next(iter(flows.values())).left_out
    excluded = [f"{count} {REASON_WORDS[reason]}" for reason, count in first.items() if reason in shared]
    unusable = [
        f"{name}: {exclusions_in_words(own)}"
        for name, flow in flows.items()
        if (own := {reason: count for reason, count in flow.left_out.items() if reason not in shared})
    ]
    lines = [
        *["Not in the study:"] * bool(excluded),
        *excluded,
        *["Not usable for a task:"] * bool(unusable),
        *unusable,
    ]
    arms = {
        words: [f"{name}: {flow.usable[arm]}" for name, flow in flows.items() if arm in flow.usable]
        for arm, words in ARMS.items()
        if any(arm in flow.usable for flow in flows.values())
    }
    draw = partial(patient_flow, "Patients in the sites' tables", lines, "Usable patients", arms)
    return Figure("flow", f"Patient flow. {ROUNDED}", draw, wide=True)


def left_out_in_words(found: Json) -> str:
    """For a figure that has `left_out`."""
    if "lacking" not in found or not found["lacking"]:
        return f"{found['left_out']:,}" if found["left_out"] or not found.get("absent_sites") else "a few"
    if not any(count["rounded"] for counts in found["lacking"].values() for count in counts.values()):
        return f"{found['left_out']:,}"
    return f"about {found['left_out']:,}" if found["left_out"] else "a few"


def missing_values(key: str, found: Json) -> Blocks:
    """Who had no part in a figure, by site and by the value that they lack."""
    yield from map(Text, absences_in_words(found.get("absent_sites", {})))
    if rows := list(_lacking(found.get("lacking", {}))):
        note = f"{ROUNDED} A patient may lack several. A site with only a few patients is not listed."
        yield Table(f"{key}_missing", "Left out for a missing value", ["Site", "Lacking", "Patients"], rows, note, 2)


def _lacking(by_site: Json) -> Iterator[list[Cell | str]]:
    for site, counts in by_site.items():
        for name, count in counts.items():
            yield [site, title(name), headcount(count)]
