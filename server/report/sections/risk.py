"""Scores against recurrence."""

from collections.abc import Sequence
from functools import partial

from server.report.blocks import (
    GROUP_NAMES,
    SAMPLE_NAMES,
    Blocks,
    Cell,
    Figure,
    Gap,
    Headline,
    Json,
    Rows,
    Table,
    Text,
    count,
    difference,
    estimate,
    in_words,
    is_missing,
    missing,
    p_value,
    part_name,
    sentence,
    title,
)
from server.report.figures.forest import forest
from server.report.figures.survival import reclassification_grid
from server.report.sections.classifier import calibration_cells, heterogeneity_cells, improvement_cells, risk_figures
from server.report.sections.flow import missing_values

PAIRS = (
    "Patients are compared within their site, and the pairs are summed. The AUC by a time is cumulative and dynamic, "
    "weighted for censoring."
)


def evaluation(key: str, name: str, found: Json) -> Blocks:
    pooled = {
        sentence(words): found["pooled"][group] for group, words in GROUP_NAMES.items() if group in found["pooled"]
    }
    rows: Rows = []
    for rank, (words, whole) in enumerate(pooled.items()):
        rows += [[words, *_cells(whole), *calibration_cells(whole["calibration"])]]
        rows += [[site, *_cells(own), "", ""] for site, own in whole["sites"].items() if len(whole["sites"]) > 1]
        said = whole["c_index"].get("reason") or in_words(whole["c_index"])
        yield Headline(rank, f"{name}, {words.lower()}: C-index {said}.")
    columns = ["Patients", *_columns(next(iter(pooled.values()))), "Brier score", "Hosmer-Lemeshow p"]
    yield Table(f"{key}_performance", f"{name}: performance", columns, rows, PAIRS)
    yield from risk_figures(key, name, {words: whole["calibration"] for words, whole in pooled.items()})


def risk_groups(key: str, result: Json, parts: Sequence[Json]) -> Blocks:
    whole, sample = parts[0], SAMPLE_NAMES[parts[0]["sample"]]
    yield Text(f"On {sample}. Each score is judged on the patients who have it.")
    yield from _imaging(result)
    late = result.get("after_surgery", ())
    known = {name: each["c_index"] for name, each in whole["scores"].items() if not is_missing(each["c_index"])}
    plotted: list[tuple[str, Json | None]] = [(title(name), c) for name, c in known.items() if name not in late]
    if afterwards := [(title(name), c_index) for name, c_index in known.items() if name in late]:
        plotted += [("Known only after surgery", None), *afterwards]
    if plotted:
        draw = partial(forest, plotted, sentence(sample), "Harrell's C", ratios=False)
        yield Figure(key, "The C-index of each score, with its 95% interval.", draw, wide=True)
    scores = [(part, name, found) for part in parts for name, found in part["scores"].items()]
    if not scores:
        return
    figures = _columns(scores[0][2])
    rows: Rows = [
        [title(name) + ", after surgery" * (name in late) + _within(part), count(each["patients"]), *_cells(each)]
        for part, name, each in sorted(scores, key=lambda score: score[1] in late)
    ]
    yield Table(key, "Discrimination", ["Score", "Patients", *figures], rows, PAIRS)
    if comparisons := [(part, found) for part in parts for found in part["comparisons"]]:
        yield from _comparisons(key, result, comparisons, sample)
    yield from _by_site(key, whole)
    yield from missing_values(key, whole)
    if whole is result:
        for found in result["absolute_risk"]:
            yield from _absolute_risk(key, found, result["settings"]["risk_years"])


def _imaging(result: Json) -> Blocks:
    for name, points in result.get("imaging_points", {}).items():
        if points:
            yield Text(
                f"In {title(name)}, each positive call counts for {points:.2f} points, as a Cox model of the training "
                "and validation patients found. A patient with the usual number of positive calls does not move."
            )
        else:
            yield Text(
                f"{title(name)} is the clinical score unchanged: among the training and validation patients, the calls "
                "added nothing significant to it."
            )


def _within(part: Json) -> str:
    return f" ({part_name(part)})" if part["subgroup"] else ""


def _columns(found: Json) -> list[str]:
    return ["C-index", *(f"AUC at year {year}" for year in found["auc_by_year"])]


def _cells(found: Json) -> list[Cell]:
    return [estimate(found["c_index"], 3), *map(estimate, found["auc_by_year"].values())]


def _pair(found: Json) -> str:
    return f"{title(found['second'])} against {title(found['first'])}"


def _comparisons(key: str, result: Json, comparisons: Sequence[tuple[Json, Json]], sample: str) -> Blocks:
    years, columns = result["settings"]["risk_years"], []
    for _, found in comparisons:
        nri = found["group_nri"]
        columns.append(
            {
                "Difference in C-index": difference(found["c_index"])[0],
                "Its p": difference(found["c_index"])[1],
                "Permutation p": p_value(found["permutation"]),
                **{f"Difference in AUC at year {y}": difference(auc)[0] for y, auc in found["auc_by_year"].items()},
                f"NRI of the groups at year {years:g}": missing(nri) if is_missing(nri) else estimate(nri["nri"]),
                **{f"Difference in C-index at {site}": estimate(own, 3) for site, own in found["sites"].items()},
            }
        )
    names = [name for name in columns[0] if any(column.get(name, Cell()) != Cell() for column in columns)]
    yield Table(
        f"{key}_comparisons",
        "Paired comparisons",
        ["Figure", *(_pair(found) + _within(part) for part, found in comparisons)],
        [[name, *(column.get(name, "") for column in columns)] for name in names],
        "On the patients who have both scores. A site's own interval is from its paired bootstrap.",
    )
    for part, found in comparisons:
        if part is result and not is_missing(found["c_index"]):
            yield Headline(
                5, f"{_pair(found)}, on {sample}: the C-index differs by {in_words(found['c_index']['difference'], 3)}."
            )
        if (moves := found["reclassification"]) and is_missing(moves):
            yield Gap(f"Reclassification, {_pair(found)}", moves["reason"])
        elif moves and not part["subgroup"]:
            caption = f"Reclassification: {_pair(found)}." + _reclassified(moves)
            draw = partial(reclassification_grid, moves, title(found["first"]), title(found["second"]))
            name = f"{key}_{found['first']}_to_{found['second']}"
            yield Figure(name, caption, draw)
            rows = [
                [group, *(count(n, bool(moves.get("under"))) for n in counts)]
                for group, counts in zip(moves["groups"], moves["counts"], strict=True)
            ]
            yield Table(name, "", [title(found["first"]), *moves["groups"]], rows)


def _reclassified(moves: Json) -> str:
    if moves.get("coarsened"):
        return " Rare groups are merged, so more patients move than are counted."
    return f" Counts are rounded, and a blank cell has under {moves['under']}." if moves.get("under") else ""


def _by_site(key: str, whole: Json) -> Blocks:
    scores = {name: found for name, found in whole["scores"].items() if found["patients"]}
    if scores and (sites := list(next(iter(scores.values()))["sites"])):
        rows = [[site, *(estimate(found["sites"][site]["c_index"]) for found in scores.values())] for site in sites]
        spread = zip(
            ("I², %", "Heterogeneity p"),
            *(heterogeneity_cells(f["heterogeneity"]) for f in scores.values()),
            strict=True,
        )
        note = "Intervals are from the site's bootstrap, or Wilson's at 0 or 1. AUCs by year are in the tables folder."
        yield Table(
            f"{key}_sites", "Each site's C-index", ["Site", *map(title, scores)], [*rows, *map(list, spread)], note
        )
        every = [[site, title(name), *_cells(found["sites"][site])] for site in sites for name, found in scores.items()]
        yield Table(
            f"{key}_sites_by_year", "", ["Site", "Score", *_columns(next(iter(scores.values())))], every, labels=2
        )


def _absolute_risk(key: str, found: Json, years: float) -> Blocks:
    if is_missing(found):
        yield Gap(f"Risk of recurrence by year {years:g}", found["reason"])
        return
    name = f"{key}_{found['first']}_and_{found['second']}_risk"
    calibrations = {title(score): each for score, each in found["calibration"].items()}
    gains = [[Cell(), Cell()], improvement_cells(found["improvement"])]
    yield Table(
        name,
        f"Risk of recurrence by year {years:g}: {_pair(found)}",
        ["Score", "Brier score", "Hosmer-Lemeshow p", "Category-free NRI", "IDI"],
        [
            [words, *calibration_cells(each), *gain]
            for (words, each), gain in zip(calibrations.items(), gains, strict=False)
        ],
        "Each score is made a risk by a Cox fit to training and validation patients, and judged on test and held-out "
        "ones, with weights for censoring.",
    )
    yield from risk_figures(name, f"Recurrence by year {years:g}", calibrations)
