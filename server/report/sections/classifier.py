"""A score against a label: for a network, a logistic fit or a column of the sites' own."""

from functools import partial

from server.report.blocks import (
    GROUP_NAMES,
    Blocks,
    Cell,
    Figure,
    Headline,
    Json,
    Rows,
    Table,
    Text,
    count,
    difference,
    estimate,
    headcount,
    in_words,
    is_missing,
    missing,
    model_title,
    number,
    p_value,
    plain,
    sentence,
    title,
)
from server.report.figures import classifier as figures
from server.report.figures.forest import forest

METRICS = {"auc": "AUC", "accuracy": "Accuracy", "sensitivity": "Sensitivity", "specificity": "Specificity", "f1": "F1"}
COARSE = " Dots mark a curve whose steps were merged, so that none describes a handful of patients."


def evaluation(key: str, name: str, found: Json) -> Blocks:
    pooled = {
        sentence(words): found["pooled"][group] for group, words in GROUP_NAMES.items() if group in found["pooled"]
    }
    rows = []
    for rank, (group, words) in enumerate(GROUP_NAMES.items()):
        if whole := found["pooled"].get(group):
            sites = {site: own for site, own in found["sites"].items() if own["group"] == group}
            alone = f": {next(iter(sites))}" if len(sites) == 1 else ", pooled"
            rows.append(_row(sentence(words) + alone, {**whole, "auc": leading_auc(whole)}))
            rows += [_row(site, own) for site, own in sites.items() if len(sites) > 1]
            yield Headline(rank, f"{name}, {words}{_size(whole)}: {_summary(whole, len(sites))}")
    yield Table(
        f"{key}_performance",
        f"{name}: performance",
        ["Patients", "Positive", "Negative", *METRICS.values()],
        rows,
        "A pooled AUC compares only patients of the same site. Its interval is DeLong's, and that of one site among "
        "several is from its bootstrap; for an AUC of 0 or 1, or with no variance, both are Wilson's. The other "
        "intervals are Wilson's. A count after ~ is rounded, and so are the figures made from it.",
    )
    yield from _label_sources(key, name, pooled)
    yield Table(
        f"{key}_pooled",
        f"{name}: further pooled figures",
        ["Figure", *pooled],
        [list(row) for row in zip(FURTHER, *map(_further, pooled.values()), strict=True)],
        "The AUC across sites also compares patients of different sites, so it rewards a score for telling the sites "
        "apart. It and the average precision come from bands of the score; the error bound is the most by which that "
        "can have moved the AUC.",
    )
    curves = {words: whole for words, whole in pooled.items() if whole["roc"]}
    in_groups = [own["group"] for own in found["sites"].values()]
    own = {site: each for site, each in found["sites"].items() if each["roc"] and in_groups.count(each["group"]) > 1}
    if curves or own:
        coarse = COARSE * any(each["roc"]["coarsened"] for each in (*curves.values(), *own.values()))
        yield Figure(
            f"{key}_roc", f"ROC curves, across sites.{coarse}", partial(figures.roc_curves, curves, own, f"{name}: ROC")
        )
    if curves:
        draw = partial(
            figures.precision_recall_curves, {k: v["roc"] for k, v in curves.items()}, f"{name}: precision and recall"
        )
        yield Figure(f"{key}_precision_recall", "Precision and recall. Dotted lines are the prevalence.", draw)
    yield from risk_figures(key, name, {words: whole["calibration"] for words, whole in pooled.items()})


def leading_auc(whole: Json) -> Json:
    """A site that is alone in its group may have a rounded figure where the exact one is withheld."""
    alone_and_rounded = is_missing(whole["auc_within_sites"]) and not whole["auc_error_bound"]
    auc: Json = whole["auc"] if alone_and_rounded and not whole["roc"] else whole["auc_within_sites"]
    return auc


def _size(whole: Json) -> str:
    positives, negatives = whole["positives"], whole["negatives"]
    if positives is None or negatives is None:
        return ""
    about = "about " * whole.get("rounded", False)
    return f" ({about}{positives + negatives:,}, of whom {about}{positives:,} positive)"


def _summary(whole: Json, sites: int) -> str:
    auc, sources = leading_auc(whole), whole.get("label_sources")
    said = f"AUC{' within sites' * (sites > 1)} {auc['reason'] if is_missing(auc) else in_words(auc)}."
    if not sources:
        return said
    if sources["read_from_mri"] == "all":
        return f"{said} Its labels were read from the MRI, so this is agreement with the reader, not accuracy."
    other = sources["figures"]["other"]["auc"]
    return f"{said} Some labels were read from the MRI" + (
        "." if is_missing(other) else f"; without them, {in_words(other)}."
    )


def _label_sources(key: str, name: str, pooled: Json) -> Blocks:
    words = {"other": "Pathology, or not stated", "mri": "A reading of the MRI"}
    rows: Rows = [
        [group, words[source], headcount(found["patients"]), estimate(found["auc"])]
        for group, whole in pooled.items()
        for source, found in (whole.get("label_sources") or {}).get("figures", {}).items()
    ]
    if rows:
        note = "Against a reading of the MRI, a model of that MRI shows agreement with the reader, not accuracy."
        columns = ["Patients", "Label", "Number", "AUC within sites"]
        yield Table(f"{key}_label_sources", f"{name}: by the source of the label", columns, rows, note, labels=2)


def biopsies(key: str, found: Json) -> Blocks:
    rows: Rows = []
    for group, words in GROUP_NAMES.items():
        if whole := found["pooled"].get(group):
            caught, classes = whole["sensitivity"], [whole["positives"] or 0, whole["negatives"] or 0]
            if not is_missing(caught):
                caught = {"value": 1 - caught["value"], "low": 1 - caught["high"], "high": 1 - caught["low"]}
            elif "at_least" in caught:
                caught = {**caught, "at_least": 1 - caught["at_most"], "at_most": 1 - caught["at_least"]}
            rate = plain(100 * max(classes) / sum(classes) if all(classes) else None, 0)
            shares = (estimate(share, 0, 100) for share in (whole["specificity"], caught, whole["accuracy"]))
            rows.append([sentence(words), *shares, rate])
    columns = ["Patients", "Needless biopsies avoided", "Significant cancers missed", "Accuracy", "No-information rate"]
    yield Table(f"{key}_biopsies", "If only positive calls had a biopsy, %", columns, rows)


def risk_figures(key: str, name: str, calibrations: Json) -> Blocks:
    if shown := {words: found for words, found in calibrations.items() if not is_missing(found)}:
        caption = "Calibration, in bands of predicted risk, with 95% intervals."
        yield Figure(f"{key}_calibration", caption, partial(figures.calibration_plot, shown, f"{name}: calibration"))
        caption = (
            "Decision curves. They are exact at the dots; a threshold that would cut off too few patients has none."
        )
        yield Figure(f"{key}_decision", caption, partial(figures.decision_curves, shown, f"{name}: decision curves"))


FURTHER = (
    *("AUC across sites", "Its error bound", "Average precision", "PPV", "NPV", "Brier score"),
    *("Hosmer-Lemeshow p", "I² of the sites' AUCs, %", "Heterogeneity p"),
)


def _further(whole: Json) -> list[Cell]:
    bound = whole["auc_error_bound"]
    return [
        estimate(whole["auc"]),
        Cell() if is_missing(whole["auc"]) else plain(bound, 4),
        *(estimate(whole[key]) for key in ("average_precision", "ppv", "npv")),
        *calibration_cells(whole["calibration"]),
        *heterogeneity_cells(whole["heterogeneity"]),
    ]


def calibration_cells(found: Json | None) -> list[Cell]:
    if found is None or is_missing(found):
        return [missing(found), Cell()]
    return [estimate(found["brier"], 3), p_value(found["hosmer_lemeshow"])]


def heterogeneity_cells(found: Json) -> list[Cell]:
    if is_missing(found):
        return [missing(found), Cell()]
    return [Cell(number(100 * found["i_squared"], 0), numbers={"": 100 * found["i_squared"]}), p_value(found["test"])]


def improvement_cells(found: Json | None) -> list[Cell]:
    if found is None or is_missing(found):
        return [missing(found), Cell()]
    return [estimate(found["nri"]), estimate(found["idi"], 3)]


def _row(name: str, found: Json) -> list[Cell | str]:
    return [name, *_classes(found), *(estimate(found[key]) for key in METRICS)]


def _classes(found: Json) -> list[Cell]:
    """A site gives its own counts only if a class of none is truly empty."""
    sizes = found.get("positives"), found.get("negatives")
    return [count(size, bool(size) and found.get("rounded", False)) for size in sizes]


def roc(key: str, result: Json) -> Blocks:
    yield Text(f"Scores against {title(result['settings']['outcome'])}.")
    for score, found in result["scores"].items():
        yield from evaluation(f"{key}_{score}", title(score), found)
    if result["comparisons"]:
        yield Table(
            f"{key}_comparisons",
            f"Each score against {title(result['settings']['scores'][0])}",
            ["Score", "Patients", "Difference in AUC", "DeLong p", "McNemar p", "NRI", "IDI"],
            [
                [
                    title(found["second"]),
                    GROUP_NAMES[found["group"]],
                    *difference(found["auc"]),
                    missing(found["mcnemar"]) if is_missing(found["mcnemar"]) else p_value(found["mcnemar"]["test"]),
                    *improvement_cells(found["improvement"]),
                ]
                for found in result["comparisons"]
            ],
            "On the patients who have both. AUCs are compared on pairs that share a site. The NRI is category-free.",
            labels=2,
        )
        own: Rows = [
            [title(c["second"]), site, estimate(found, 3)]
            for c in result["comparisons"]
            for site, found in c["sites"].items()
        ]
        caption = "The same at each site, by its paired bootstrap"
        yield Table(f"{key}_site_differences", caption, ["Score", "Site", "Difference in AUC"], own, labels=2)


def trees(key: str, result: Json) -> Blocks:
    settings = result["settings"]
    what = {"tree": "A decision tree", "forest": "A random forest", "boosted": "Boosted trees"}[settings["method"]]
    yield Text(
        f"{what} for {title(settings['outcome'])}, from a summed table of {result['patients']:,} training patients."
    )
    yield Text(f"A call is positive at a probability of {result.get('threshold', 0.5):.2g} or more.")
    shares: Rows = [[title(name), plain(share)] for name, share in result["importance"].items()]
    yield Table(f"{key}_importance", "Importance", ["Covariate", "Share of the fall in impurity"], shares)
    yield from evaluation(key, model_title(key), result)


def subgroups(key: str, result: Json) -> Blocks:
    name = title(result["settings"]["score"])
    rows: Rows = []
    plotted: list[tuple[str, Json | None]] = []
    for group, words in GROUP_NAMES.items():
        mine = [row for row in result["rows"] if row["group"] == group]
        for row in mine:
            calls = {} if is_missing(row["calls"]) else row["calls"]
            sizes = _classes(calls)
            figures = (estimate(calls.get(metric)) for metric in list(METRICS)[1:])
            rows.append(
                [sentence(words), f"{title(row['variable'])}: {row['level']}", *sizes, estimate(row["auc"]), *figures]
            )
        if shown := [(f"{title(r['variable'])}: {r['level']}", r["auc"]) for r in mine if not is_missing(r["auc"])]:
            plotted += [(sentence(words), None), *shown]
    if plotted:
        draw = partial(forest, plotted, f"{name}: AUC by subgroup", "AUC within sites", ratios=False)
        yield Figure(key, "AUC by subgroup, on the pairs of patients that share a site.", draw, wide=True)
    if rows:
        note = "A level with too few positive or negative patients is merged with its neighbour."
        yield Table(
            key,
            f"{name} by subgroup",
            ["Patients", "Subgroup", "Positive", "Negative", *METRICS.values()],
            rows,
            note,
            2,
        )
    for group, words in GROUP_NAMES.items():
        if names := [title(each["variable"]) for each in result["undivided"] if each["group"] == group]:
            yield Text(f"Among {words}, these have one level only, or too few patients to divide: {'; '.join(names)}.")
