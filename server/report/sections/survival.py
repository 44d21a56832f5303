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
    is_missing,
    missing,
    number,
    p_in_words,
    p_value,
    part_name,
    sentence,
    title,
)
from server.report.figures.survival import survival_curves


def kaplan_meier(key: str, result: Json, parts: Sequence[Json]) -> Blocks:
    whole, sample = parts[0], SAMPLE_NAMES[parts[0]["sample"]]
    if not is_missing(whole):
        followed = [c["median_followup_months"] for f in whole["by"].values() for c in f.get("groups", {}).values()]
        median = f" The median follow-up is {followed[0]} months." if len(followed) == 1 and followed[0] else ""
        yield Text(
            f"On {sample}: {whole['patients']:,}, with {whole['left_out']:,} more left out for a missing value.{median}"
        )
    rows: list[list[Cell | str]] = []
    for index, part in enumerate(parts):
        if is_missing(part):
            yield Gap(part_name(part), part["reason"])
            continue
        rows += [row for name, found in part["by"].items() for row in _rows(part_name(part), name, found)]
        panels = {_title(name): found for name, found in part["by"].items() if _is_drawn(name, found)}
        if panels and (not index or part["sample"] != "in_sample"):
            coarse = any(curve["coarsened"] for found in panels.values() for curve in found["groups"].values())
            caption = f"Recurrence-free survival ({part_name(part)}), with 95% bands."
            caption += " Dots mark the ends of intervals that were merged; the curve is coarsened." * coarse
            heading = sentence(sample) + (f". {part['subgroup']}" if part["subgroup"] else "")
            draw = partial(survival_curves, panels, heading, 3 if len(part["by"]) % 3 == 0 else 2)
            yield Figure(f"{key}_{index + 1}", caption, draw, wide=True)
        if part is result:
            yield from _headline(part, sample)
    if rows:
        yield Table(
            key,
            "Recurrence-free rates",
            ["Patients", "Group", "Number", "Recurred", "At 3 years, %", "At 5 years, %", "Error bound", "Log-rank p"],
            rows,
            "Times are rounded up to a month, or further where the curve is coarsened. The rates of exact times are "
            "lower by at most the error bound, in points. The log-rank test uses exact times, within sites.",
            labels=2,
        )


def _title(name: str) -> str:
    return "All patients" if name == "all" else title(name)


def _is_drawn(name: str, found: Json) -> bool:
    curves = [] if is_missing(found) else list(found["groups"].values())
    return len(curves) > (name != "all") and any(curve["months"] for curve in curves)


def _rows(part: str, name: str, found: Json) -> Iterator[list[Cell | str]]:
    if is_missing(found) or (name != "all" and len(found["groups"]) < 2 and is_missing(found["log_rank"])):
        yield [part, _title(name), missing(found.get("log_rank", found)), *[""] * 5]
        return
    for index, (level, curve) in enumerate(found["groups"].items()):
        bound = curve["rates_error_bound"]
        yield [
            part,
            _title(name) if name == "all" else f"{title(name)}: {level}",
            count(curve["patients"]),
            count(curve["events"]),
            *(estimate(rate, 0, 100) for rate in curve["rates"].values()),
            Cell(number(100 * bound, 1), "coarsened" * curve["coarsened"], {"": bound}),
            "" if index else p_value(found["log_rank"]),
        ]


def _headline(part: Json, sample: str) -> Blocks:
    name, found = (
        ("biomarkers", part["by"]["biomarkers"]) if "biomarkers" in part["by"] else next(iter(part["by"].items()))
    )
    if is_missing(found) or ("nccn_imaging_group" in part["by"]):
        return
    rates = {level: curve["rates"]["5"] for level, curve in found["groups"].items()}
    if said := [f"{100 * rate['value']:.0f}% ({level})" for level, rate in rates.items() if not is_missing(rate)]:
        test = "" if is_missing(found["log_rank"]) else f"; log-rank {p_in_words(found['log_rank'])}"
        by = "" if name == "all" else f". {title(name)}"
        yield Headline(4, f"Recurrence-free at 5 years, among {sample}{by}: {', '.join(said)}{test}.")
