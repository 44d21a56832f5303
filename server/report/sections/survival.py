"""Kaplan-Meier curves."""

from collections.abc import Iterator, Sequence
from functools import partial

from server.report.blocks import (
    SAMPLE_NAMES,
    Blocks,
    Cell,
    Figure,
    Gap,
    Headline,
    Json,
    Table,
    Text,
    count,
    estimate,
    headcount,
    is_missing,
    missing,
    p_in_words,
    p_value,
    part_name,
    sentence,
    title,
)
from server.report.figures.survival import points_of, survival_curves
from server.report.sections.flow import left_out_in_words, missing_values


def kaplan_meier(key: str, result: Json, parts: Sequence[Json]) -> Blocks:
    whole, sample = parts[0], SAMPLE_NAMES[parts[0]["sample"]]
    if not is_missing(whole):
        left_out = left_out_in_words(whole)
        yield Text(f"On {sample}: {whole['patients']:,}, with {left_out} more left out for a missing value.")
        if any(name.endswith("_imaging_group") for name in whole["by"]):
            yield Text("A group with imaging is the published one, in which each positive call counts as a point.")
    rows: list[list[Cell | str]] = []
    for index, part in enumerate(parts):
        if is_missing(part):
            yield Gap(part_name(part), part["reason"])
            continue
        rows += [row for name, found in part["by"].items() for row in _rows(part_name(part), name, found)]
        panels = {_title(name): _drawable(found) for name, found in part["by"].items() if _is_drawn(name, found)}
        if panels and (not index or part["sample"] != "in_sample"):
            coarse = any(curve["coarsened"] for found in panels.values() for curve in found["groups"].values())
            caption = f"Recurrence-free survival ({part_name(part)}), with 95% bands."
            caption += " The curve is estimated at the dots, which straight lines join." * coarse
            heading = sentence(sample) + (f". {part['subgroup']}" if part["subgroup"] else "")
            draw = partial(survival_curves, panels, heading, 3 if len(part["by"]) % 3 == 0 else 2)
            yield Figure(f"{key}_{index + 1}", caption, draw, wide=True)
        if part is result:
            yield from _headline(part, sample)
    if rows:
        yield Table(
            key,
            "Recurrence-free rates",
            ["Patients", "Group", "Number", "Recurred", "At 3 years, %", "At 5 years, %", "Log-rank p"],
            rows,
            _note(result),
            labels=2,
        )
    if not is_missing(whole):
        yield from missing_values(key, whole)


def _note(result: Json) -> str:
    if "lacking" not in result:  # from the first release
        return "Times were rounded up to a month or more, which raises the rates. The log-rank test uses exact times."
    return (
        "Rates combine the sites' own Kaplan-Meier estimates. Where a site that answers in the clear has only a few "
        "recurrences, they count as half its minimum of patients, and the interval is widened. The log-rank test uses "
        "exact times, within sites. A count after ~ is rounded."
    )


def _drawable(found: Json) -> Json:
    return {**found, "groups": {level: curve for level, curve in found["groups"].items() if not is_missing(curve)}}


def _title(name: str) -> str:
    return "All patients" if name == "all" else title(name)


def _is_drawn(name: str, found: Json) -> bool:
    curves = [] if is_missing(found) else list(_drawable(found)["groups"].values())
    return len(curves) > (name != "all") and any(map(points_of, curves))


def _rows(part: str, name: str, found: Json) -> Iterator[list[Cell | str]]:
    if is_missing(found) or (name != "all" and len(found["groups"]) < 2 and is_missing(found["log_rank"])):
        yield [part, _title(name), missing(found.get("log_rank", found)), *[""] * 4]
        return
    for index, (level, curve) in enumerate(found["groups"].items()):
        figures: list[Cell] = [missing(curve), *[Cell()] * 3] if is_missing(curve) else _figures(curve)
        group = _title(name) if name == "all" else f"{title(name)}: {level}"
        yield [part, group, *figures, "" if index else p_value(found["log_rank"])]


def _figures(curve: Json) -> list[Cell]:
    sizes = map(headcount, curve["sizes"]) if "sizes" in curve else map(count, (curve["patients"], curve["events"]))
    return [*sizes, *(estimate(rate, 0, 100) for rate in curve["rates"].values())]


def _headline(part: Json, sample: str) -> Blocks:
    name, found = (
        ("biomarkers", part["by"]["biomarkers"]) if "biomarkers" in part["by"] else next(iter(part["by"].items()))
    )
    if is_missing(found) or ("nccn_imaging_group" in part["by"]):
        return
    rates = {level: curve["rates"]["5"] for level, curve in _drawable(found)["groups"].items()}
    if said := [f"{100 * rate['value']:.0f}% ({level})" for level, rate in rates.items() if not is_missing(rate)]:
        test = "" if is_missing(found["log_rank"]) else f"; log-rank {p_in_words(found['log_rank'])}"
        by = "" if name == "all" else f". {title(name)}"
        yield Headline(4, f"Recurrence-free at 5 years, among {sample}{by}: {', '.join(said)}{test}.")
