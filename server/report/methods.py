"""The methods, written from the study as it ran, and how it differs from the published one."""

from collections.abc import Iterator

from common.stats.bootstrap import DRAWS
from server.report.blocks import Blocks, Cell, Json, Table, Text, estimate, is_missing, listed, model_title, title
from server.report.sections.classifier import leading_auc

PAPER = "Hossain et al. (2025, doi 10.1101/2024.12.31.24319822)"
# Its AUCs on internal test patients, at a community hospital and on Prostate-Dx; hazard ratios; and C-indices.
AUCS = {"epe": ("0.719", "0.743 and 0.611"), "svi": ("0.724", "0.678 and 0.775")}
HAZARD_RATIOS = {"epe_call": "1.76", "svi_call": "2.72"}
C_INDICES = {"nccn": "0.592", "nccn_imaging": "0.617", "capra": "0.592", "capra_imaging": "0.614"}
SETTINGS = {
    "spacing_mm_zyx": ([1, 0.5, 0.5], "the grid's voxel"),
    "learning_rate": (0.01, "the learning rate"),
    "batch_size": (4, "the batch size"),
    "weight_decay": (0.001, "the weight decay"),
    "norm": ("batch", "the normalisation"),
    "threshold": (0.5, "the threshold"),
    "plateau_epochs": (5, "the patience of the rate's schedule"),
    "augment_probability": (1, "the chance of each augmentation"),
    "stratified_batches": (False, "the stratifying of batches"),
}
OTHER_TASKS = {
    "segmentation": (
        "Masks that a site lacked came from an nnU-Net-style network (Dice loss plus cross-entropy), by "
        "sliding windows, keeping the largest component."
    ),
    "epe_slices": (
        "After Khosravi et al. (2024), one 2D network picked the T2 slices that show the gland, and a second scored "
        "their central two thirds for EPE at {side} pixels; a patient's probability was the mean."
    ),
    "lesion_cspca": (
        "After Hiremath et al. (2021), a network ({backbone}, width {width:g}, {side} pixels) with attention over "
        "slices scored each lesion's T2, ADC and mask, and a patient took the highest score. Three-fold "
        "cross-validation chose "
        "the margin; its three networks were averaged, and calibration, thresholds and nomograms were fitted to "
        "out-of-fold scores."
    ),
    "epe_radiomics": (
        "After Cuocolo et al. (2021), 1,218 radiomic features of the largest lesion on T2 and on ADC were filtered "
        "by variation{stability}, and selected by correlation, inside each of three folds. "
        "A class-weighted RBF classifier on random Fourier features was calibrated on out-of-fold scores."
    ),
    "recurrence_radiomics": (
        "After Yan et al. (2021), 1,218 radiomic features of the largest lesion on T2 were screened one at a time "
        "inside each of three folds, and fed a dense network with a site-stratified Cox loss, and a ridge Cox model. "
        "The folds' models were averaged, and calibrated on out-of-fold scores."
    ),
}
ESTIMATORS = {
    "cohort": (
        "Groups were compared by Welch's test for numbers, the Mann-Whitney or Kruskal-Wallis test for ordered levels, "
        "and the chi-square or Fisher's test for others."
    ),
    "kaplan_meier": (
        "Survival curves combined the sites' own Kaplan-Meier estimates within intervals of time, weighted by the "
        "patients at risk, with Greenwood's variance on the log-log scale. They were compared by the log-rank test "
        "stratified by site."
    ),
    "cox": (
        "Cox models were stratified by site, used Efron's method for ties, and were fitted to complete cases by Newton "
        "steps on summed derivatives, which gives the fit of the pooled rows. Proportional hazards were tested by a "
        "score test against the logarithm of time."
    ),
    "comparison": "Methods were compared on the same patients by DeLong's test within sites and McNemar's exact test.",
    "nomogram": "Nomograms were logistic models with a ridge penalty on standardised, linear terms.",
    "readers": "Readers were compared by Cohen's kappa, the Jaccard distance and the exact McNemar test.",
    "trees": "Tree models were grown from one summed table of the covariates' levels, with numbers cut into bands.",
    "logistic": "Logistic models were fitted to complete cases by Newton steps on summed derivatives.",
    "risk_groups": (
        "Harrell's C and the cumulative/dynamic AUC, weighted by each site's censoring, were computed on pairs of "
        "patients within sites, with variances from summed influence functions; differences are paired."
    ),
}
FIRST_RELEASE = {
    "kaplan_meier": "Kaplan-Meier curves came from summed tables, and the log-rank test was stratified by site."
}
STRATEGIES = {"fedavg": "FedAvg", "fedprox": "FedProx", "fedadam": "FedAdam"}


def methods(results: Json) -> Blocks:
    study, analyses = results["study"], results["analyses"]
    yield Text(" ".join([*_design(study), *(words for task in study["task"] for words in _task(task, results))]))
    kinds = dict.fromkeys(result["settings"]["kind"] for result in analyses.values() if not is_missing(result))
    said = [*(_recurrence(study) if {"cox", "kaplan_meier", "risk_groups"} & kinds.keys() else ())]
    estimators = ESTIMATORS if results["flow"] else ESTIMATORS | FIRST_RELEASE
    said += [estimators[kind] for kind in kinds if kind in estimators]
    if post_hoc := [name for name, result in analyses.items() if result["post_hoc"]]:
        said.append(f"Added once there were results, and so post hoc: {listed(post_hoc)}.")
    said.append(
        f"Intervals are 95%. Those of a site's own AUC or C-index, beside others', come from {DRAWS:,} bootstrap draws "
        "of its patients. Tests are two-sided unless marked, and none is corrected for multiplicity."
    )
    yield Text(" ".join(said))
    if tasks := [task for task in study["task"] if task["kind"] in AUCS]:
        yield Text(f"Departures from the published method, {PAPER}: {'; '.join(_departures(tasks, results))}.")
        note = (
            "The paper's patients are not ours. Its hazard ratios and C-indices include the patients that its networks "
            "trained on; ours are on patients that they never saw."
        )
        yield Table(
            "published",
            "The published figures beside ours",
            ["Figure", "Published", "Ours"],
            list(_beside(results)),
            note,
        )


def _design(study: Json) -> Iterator[str]:
    yield "The study ran with ProstaFed. No image or patient row left a site."
    if study["train_sites"]:
        yield (
            f"At {listed(study['train_sites'])}, patients were split 60 / 15 / 25 into training, validation and test "
            "by a hash of their ID, unless the site's table gave a split."
        )
    if study["held_out_sites"]:
        yield f"{listed(study['held_out_sites'])} had no part in making any model."
    if study["baselines"]:
        words = {
            "alone": "at each site alone",
            "leave_one_out": "without each site",
            "pooled": "on all patients pooled",
        }
        yield f"Baselines were trained with the same settings {listed([words[name] for name in study['baselines']])}."
    if rules := {rule: value for rule, value in (study["eligibility"] or {}).items() if value not in (None, False)}:
        yield f"Eligibility was set by {listed([f'{rule} = {value}' for rule, value in rules.items()])}."


def _task(task: Json, results: Json) -> Iterator[str]:
    found = results["tasks"][task["kind"]]
    trained = task.get("rounds", not task.get("start_from"))
    if task["kind"] in AUCS:
        yield from _organ_task(task, found, results["study"])
    elif task["kind"] in OTHER_TASKS and not trained:
        yield f"For {model_title(task['kind'])}, the existing model {task['start_from']} was applied, without training."
    elif task["kind"] in OTHER_TASKS:
        stability = " and by ICC(2,1) under disturbed masks" * bool(task.get("min_icc"))
        yield OTHER_TASKS[task["kind"]].format(**task, stability=stability)
        if found.get("history"):
            yield f"It was trained{_origin(task)} for {_rounds(task, found)}, and {_choice(found)} was kept."


def _organ_task(task: Json, found: Json, study: Json) -> Iterator[str]:
    labels = {"best": "pathology where there was any, and otherwise the MRI reading", "mri": "the MRI reading"}
    grid = " by ".join(f"{mm:g}" for mm in task["spacing_mm_zyx"][::-1])
    landmarks = "Nyul landmarks"
    if task["start_from"] or study["privacy"]:
        landmarks = "the starting model's landmarks" if task["start_from"] else "fixed landmarks"
    yield (
        f"For {task['kind'].upper()}, T2 scans were bias-corrected, standardised to {landmarks}, resampled to {grid} "
        f"mm and masked to the organ with a margin of {task['margin_mm']:g} mm; the label was "
        f"{labels.get(task['label_source'], 'pathology')}."
    )
    if not found["history"]:
        yield f"An existing eight-layer 3D network was scored, without training: {task['start_from']}."
        return
    rates = sorted({done["learning_rate"] for done in found["history"]}, reverse=True)
    rate = f"{rates[0]:.3g}" + f" down to {rates[-1]:.3g}" * (len(rates) > 1)
    yield (
        f"An eight-layer 3D network was trained{_origin(task)} on {sum(found['training_patients'].values()):,} "
        f"patients at {listed(list(found['training_patients']))} by {STRATEGIES[task['strategy']]}"
        f"{' with DP-SGD' if study['privacy'] else ''} for {_rounds(task, found)} (local epochs "
        f"{task['local_epochs']}, Adam at {rate}, batches of {task['batch_size']}), and {_choice(found)} was scored "
        f"once. A call was positive at a probability of {found['threshold']:.2g} or more."
    )


def _origin(task: Json) -> str:
    return f" further from the model {task['start_from']}" if task["start_from"] else ""


def _rounds(task: Json, found: Json) -> str:
    done = len(found["history"])
    lost = sum(not each["sites"] for each in found["history"])
    said = f"{done} round{'s' * (done != 1)}"
    said += f" of the {task['rounds']} allowed, when the validation loss had stopped falling" * (done < task["rounds"])
    return f"{said}, {lost} of them with no update" if lost else said


def _choice(found: Json) -> str:
    why = "had the least validation loss" if found["validation_patients"] else "was the last"
    return f"the model of round {found['chosen_round']}, which {why},"


def _recurrence(study: Json) -> Iterator[str]:
    rules = study["recurrence"]
    salvage = "censored" if rules["salvage"] == "censor" else "counted as one"
    surgery = "one PSA above 0.1" if rules["after_prostatectomy"] == "single" else "two PSAs in a row above 0.2"
    yield (
        f"Where a site had PSA histories, recurrence was {surgery} ng/mL after prostatectomy, or the nadir plus 2 "
        f"after radiotherapy, and earlier salvage treatment {salvage}; elsewhere it was as the site's table gave it."
    )


def _departures(tasks: list[Json], results: Json) -> Iterator[str]:
    trained = [task for task in tasks if results["tasks"][task["kind"]]["history"]]
    found = [results["tasks"][task["kind"]] for task in trained]
    if any(len(each["training_patients"]) > 1 for each in found):
        yield "training was federated"
    yield "landmarks were the same for every cohort"
    if found and all(each["validation_patients"] for each in found):
        yield "the model was chosen on validation patients, not test patients"
    elif found:
        yield "no model was chosen on test patients"
    if trained:
        yield "both classes were augmented alike"
    if results["study"]["privacy"] and trained:
        yield "training had differential privacy"
    for key, (published, words) in SETTINGS.items():
        concerned = tasks if key in ("spacing_mm_zyx", "norm") else trained
        used = {task["kind"]: _as_used(task, key, results) for task in concerned}
        if differing := [f"{value} for {kind.upper()}" for kind, value in used.items() if value != published]:
            yield f"{words} was {listed(differing)}, not {published}"
    cox = results["analyses"].get("biomarker_cox")
    if cox and not is_missing(cox):
        yield "survival results keep unseen patients apart from those trained on"
        yield f"survival models are stratified by {listed(['site', *cox['settings'].get('strata', ())])}"
    risks = results["analyses"].get("risk_groups", {})
    if risks.get("comparisons"):
        yield "differences in C have a paired interval, not a test over bootstrap draws"
    if risks.get("imaging_points"):
        yield "imaging was weighed on training patients, not added as a point for each call"


def _as_used(task: Json, key: str, results: Json) -> object:
    if key != "threshold":
        return "none" if task[key] is None else task[key]
    return float(f"{results['tasks'][task['kind']]['threshold']:.2g}")


def _beside(results: Json) -> Iterator[list[Cell | str]]:
    for kind, figures in AUCS.items():
        pooled = results["tasks"].get(kind, {}).get("pooled", {})
        for (group, words), published in zip(
            {"test": "test patients", "held_out": "outside sites"}.items(), figures, strict=True
        ):
            if group in pooled:
                yield [f"{kind.upper()} AUC, {words}", published, estimate(leading_auc(pooled[group]), 3)]
    terms, scores = (
        results["analyses"].get(name, {}).get(key, {})
        for name, key in (("biomarker_cox", "terms"), ("risk_groups", "scores"))
    )
    for name, published in HAZARD_RATIOS.items():
        if name in terms:
            yield [f"Adjusted hazard ratio, {title(name)}", published, estimate(terms[name]["ratio"])]
    for name, published in C_INDICES.items():
        if name in scores:
            yield [f"C-index, {title(name)}", published, estimate(scores[name]["c_index"], 3)]
