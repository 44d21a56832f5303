"""Cox and logistic regression."""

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
    in_words,
    is_missing,
    listed,
    missing,
    model_title,
    p_value,
    part_name,
    sentence,
    title,
)
from server.report.figures.forest import forest
from server.report.sections import classifier, risk
from server.report.sections.flow import left_out_in_words, missing_values

MAX_HEADLINE_TERMS = 3


def regression(key: str, result: Json, parts: Sequence[Json]) -> Blocks:
    settings, sample = result["settings"], SAMPLE_NAMES[parts[0]["sample"]]
    cox = settings["kind"] == "cox"
    ratio = "Hazard ratio" if cox else "Odds ratio"
    strata = listed(["site", *(title(name).lower() for name in settings.get("strata", ()))])
    what = (
        f"Cox regression of recurrence, stratified by {strata}"
        if cox
        else f"Logistic regression of {title(settings['outcome'])}, with {_intercepts(settings)}"
    )
    yield Text(f"{what}, on {sample}.")
    fits = [part for part in parts if not is_missing(part)]
    yield from (Gap(part_name(part), part["reason"]) for part in parts if is_missing(part))
    if not fits:
        return
    if fits[0] is result and not settings["predict"]:
        yield from _headline(key, result, ratio.lower(), sample)

    rows: list[tuple[str, Json | None]] = []
    for fit in fits:
        rows.append(
            (
                f"{part_name(fit)}: {fit['patients']:,} patients, {_events(fit)} events",
                None,
            )
        )
        rows += [
            (_label(n, term), term["ratio"]) for n, term in fit["terms"].items() if term["ratio"] and n != "intercept"
        ]
    caption = f"{ratio}s with 95% Wald intervals, for one unit of a number or against the level named."
    yield Figure(key, caption, partial(forest, rows, sentence(sample), ratio, ratios=True), wide=True)
    columns = [
        "Patients",
        "Term",
        "Coefficient",
        ratio,
        "Wald p",
        "Likelihood-ratio p",
        *["Proportional hazards p"] * cox,
    ]
    yield Table(f"{key}_terms", "Terms", columns, [row for fit in fits for row in _terms(fit)], labels=2)
    figures = [_figures(fit) for fit in fits]
    yield Table(
        f"{key}_fit",
        "The fit",
        ["Figure", *map(part_name, fits)],
        [
            [name, *(each[name] for each in figures)]
            for name in figures[0]
            if any(each[name] != Cell() for each in figures)
        ],
        "A C-index or AUC here is on the patients that the model was fitted to, and on pairs that share a site."
        + " With a penalty, intervals and p-values are only a guide." * bool(fits[0]["penalty"]),
    )
    yield from missing_values(key, fits[0])
    if settings["predict"]:
        yield Text("The fit is a model, scored once on patients that it never saw.")
        if settings["kind"] == "logistic":
            yield Text(f"A call is positive at a probability of {result['threshold']:.2g} or more.")
        yield from (risk if cox else classifier).evaluation(key, model_title(key), result)


def _intercepts(settings: Json) -> str:
    if settings["predict"] or settings.get("intercept", "shared") == "shared":
        return "one intercept for all sites"
    return "an intercept for each site (so a site whose patients are all of one class adds nothing)"


def _events(fit: Json) -> str:
    return count(fit["events"], fit.get("events_rounded", False)).text


def _headline(key: str, fit: Json, ratio: str, sample: str) -> Blocks:
    settings = fit["settings"]
    terms = {n: t for n, t in fit["terms"].items() if t["ratio"] and n.partition("=")[0] in settings["covariates"]}
    said = [f"{_label(name, term)} {in_words(term['ratio'])}" for name, term in terms.items()]
    more = f"; and {len(said) - MAX_HEADLINE_TERMS} more" if len(said) > MAX_HEADLINE_TERMS else ""
    adjusted = "adjusted " if len(fit["terms"]) > len(terms) + ("intercept" in fit["terms"]) else ""
    start = sentence(f"{adjusted}{ratio}s on {sample} ({fit['patients']:,}, with {_events(fit)} events)")
    text = f"{start}: {'; '.join(said[:MAX_HEADLINE_TERMS])}{more}."
    if fit.get("after_surgery"):
        text += " The model uses findings that are known only after surgery."
    if absent := list(fit.get("absent_sites", ())):
        text += f" It is without {listed(absent)}."
    yield Headline(3 if fit["sample"] == "unseen" else 6, text)


def _label(name: str, term: Json) -> str:
    covariate, _, level = name.partition("=")
    return f"{title(covariate)}: {level} against {term['reference']}" if level else title(covariate)


def _terms(fit: Json) -> Iterator[list[Cell | str]]:
    tests, trends = dict(fit["covariate_tests"]), fit.get("proportional_hazards_by_term")
    for name, term in fit["terms"].items():
        yield [
            part_name(fit),
            _label(name, term),
            estimate(term["coefficient"], 3),
            estimate(term["ratio"]),
            p_value(term),
            p_value(tests.pop(name.partition("=")[0], None)),
            *([p_value(trends.get(name))] if trends else []),
        ]


def _figures(fit: Json) -> dict[str, Cell]:
    penalty = fit["penalty"]
    return {
        "Patients": count(fit["patients"]),
        "Events": count(fit["events"], fit.get("events_rounded", False)),
        "Left out for a missing value": Cell(left_out_in_words(fit)),
        "Penalty": Cell(f"{penalty:g}", numbers={"": penalty}) if penalty else missing(None),
        "Likelihood-ratio p, against no covariates": p_value(fit["likelihood_ratio"]),
        "Likelihood-ratio p, against the adjustment alone": p_value(fit["added_value"]),
        "Proportional hazards p": p_value(fit.get("proportional_hazards")),
        "C-index": estimate(fit.get("c_index"), 3),
        "C-index of the adjustment alone": estimate(fit.get("c_index_without"), 3),
        "Gain in C-index": estimate(fit.get("c_index_gain"), 3),
        "AUC": estimate(fit.get("auc_within_sites"), 3),
    }
