"""Before an EPE or SVI study runs: who has which patients, what will be withheld, and how long it will take."""

import math
from collections.abc import Iterator, Mapping

from common.clinical.patient import Split
from common.disclosure.sizes import reason_for
from common.errors import UserError
from common.protocol.plugin import Answers, Conversation, Run, together
from common.protocol.readiness import Readiness
from common.protocol.study import Study
from common.stats.site_counts import Headcount, LevelCounts
from common.tasks.counting import Classes, CountClasses
from common.tasks.local_training import DescribeDevice
from common.tasks.organ.baselines import networks_in_turn
from common.tasks.organ.questions import Pace, TimeStep
from common.tasks.organ.study import starting_model
from common.tasks.organ.task import OrganTask
from common.tasks.readiness import SPLITS, Counts, patient_rows, too_few, training_problems
from common.tasks.schedule import epoch_size

ByClass = Mapping[Split, Answers[Classes]]


def assess(task: OrganTask, run: Run) -> Conversation[Readiness]:
    study = run.study
    sites = {split: [site for site in study.sites if split in study.splits_at(site)] for split in SPLITS}
    devices, paces, (counts, rows), *answers = yield from together(
        run.collect(DescribeDevice(), study.sites),
        run.collect(TimeStep(), study.train_sites if task.rounds else ()),
        patient_rows(run),
        *(run.collect(CountClasses(splits=(split,)), sites[split]) for split in SPLITS),
    )
    classes = dict(zip(SPLITS, answers, strict=True))
    seconds = {site: _round_seconds(task, site, pace, counts, classes) for site, pace in paces.released.items()}
    for site, row in rows.items():
        row["device"] = str(devices.released[site])
        for split in (split for split in SPLITS if site in classes[split].released):
            row[split.replace("_", " ")] += (
                f" ({_positives(classes[split].released[site], run.min_patients(site))} positive)"
            )
    problems = list(_problems(task, run, counts["train"], classes["train"]))
    rounds = task.rounds * (1 + networks_in_turn(run))
    return Readiness(problems, list(_notes(task, run, list(rows), counts, classes)), rows, rounds, seconds)


def _positives(classes: Classes, least: int) -> Headcount:
    return Headcount.of(classes.positives, 1 if classes.only_class == "negative" else least)


def _round_seconds(task: OrganTask, site: str, pace: Pace, counts: Counts, classes: ByClass) -> float:
    (patients,), validation = counts["train"].released[site].counts, counts["validation"].released.get(site)
    own = classes["train"].released[site]
    # Positives that round to none are few, which is when oversampling adds most.
    positives = min(own.positives or own.only_class is None, patients)
    balances = [task.balance(number) for number in range(1, task.rounds + 1)]
    steps = sum(math.ceil(epoch_size(patients, positives, balance) / task.batch_size) for balance in balances)
    scoring = validation.counts[0] * pace.scoring_seconds if validation else 0
    return steps / task.rounds * task.local_epochs * pace.step_seconds + scoring


def _problems(task: OrganTask, run: Run, counts: Answers[LevelCounts], classes: Answers[Classes]) -> Iterator[str]:
    study = run.study
    try:
        starting_model(task, run)
    except UserError as error:
        yield str(error)
    if not task.rounds:
        return
    if "pooled" in study.baselines and run.central is None:
        yield 'Patients can be pooled only in simulation; take "pooled" out of baselines.'
    yield from training_problems(run, counts)
    could_train = [site for site in study.train_sites if site not in too_few(counts)]
    kinds = {classes.released[site].only_class if site in classes.released else None for site in could_train}
    if len(kinds) == 1 and (kind := kinds.pop()):
        yield (
            f"Every training patient at {', '.join(could_train)} is {kind} for {task.label}, so there is nothing "
            "to learn. Check the label column, or add a site that has both classes."
        )


def _notes(task: OrganTask, run: Run, present: list[str], counts: Counts, classes: ByClass) -> Iterator[str]:
    for site in present:
        yield from _scoring_notes(site, classes[_scored_split(run.study, site)], run.min_patients(site))
    if not task.rounds:
        return
    for site in present:
        if reason := counts["train"].withheld.get(site):
            yield f"{site} will not train ({reason})."
        if reason := counts["validation"].withheld.get(site):
            yield f"{site} will give no validation loss ({reason})."
    if not counts["validation"].released:
        yield "With no validation loss, the model will be that of the last round."


def _scored_split(study: Study, site: str) -> Split:
    return "test" if site in study.train_sites else "held_out"


def _scoring_notes(site: str, classes: Answers[Classes], least: int) -> Iterator[str]:
    if site in classes.withheld:
        yield f"{site} will give no results of its own ({classes.withheld[site]})."
    elif kind := classes.released[site].only_class:
        yield f"{site}'s AUC will be undefined: every patient that it scores is {kind}."
    elif not (classes.released[site].positives and classes.released[site].negatives):
        yield f"{site} will give no results of its own ({reason_for('few_in_class', least)})."
