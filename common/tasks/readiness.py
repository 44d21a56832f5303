"""Before a task trains: which site has how many patients, and whether enough can train."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from common.clinical.patient import Split
from common.protocol.masking import MIN_ROSTER
from common.protocol.plugin import Answers, Conversation, Plugin, Run, reasons_in_words, together
from common.protocol.readiness import Readiness
from common.protocol.rows import Who
from common.stats.flow import exclusions_in_words, flow_by_site
from common.stats.site_counts import CountLevels, LevelCounts, own_count

SPLITS: tuple[Split, ...] = get_args(Split)
Counts = Mapping[Split, Answers[LevelCounts]]


def count_patients(run: Run) -> Conversation[Counts]:
    asked = (Who(splits=(split,)) for split in SPLITS)
    answers = yield from together(*(run.collect(CountLevels(who=who), run.sites_for(who)) for who in asked))
    return dict(zip(SPLITS, answers, strict=True))


def patient_rows(run: Run) -> Conversation[tuple[Counts, dict[str, dict[str, str]]]]:
    """The counts by split, and each site's row of the readiness table."""
    counts, flows = yield from together(count_patients(run), flow_by_site(run))
    rows = {}
    for site, flow in flows.items():
        cells = {split.replace("_", " "): own_count(counts[split], site, run.min_patients(site)) for split in SPLITS}
        rows[site] = {split: str(count or "") for split, count in cells.items()}
        rows[site]["left out"] = exclusions_in_words(flow.left_out)
    return counts, rows


def assess_patients(task: Plugin, run: Run) -> Conversation[Readiness]:
    counts, rows = yield from patient_rows(run)
    problems = list(training_problems(run, counts["train"])) if task.learns else []
    return Readiness(problems, sites=rows, rounds=getattr(task, "rounds", 0))


def too_few(counts: Answers[Any]) -> dict[str, str]:
    """A site that is away may yet have enough."""
    return {site: reason for site, reason in counts.withheld.items() if site in counts.causes}


def training_problems(run: Run, counts: Answers[Any], what: str = "training patients") -> Iterator[str]:
    few = too_few(counts)
    could_train = [site for site in run.study.train_sites if site not in few]
    reasons = reasons_in_words(few)
    if not could_train:
        yield f"No site has enough {what} for {run.key} ({reasons}). Add patients or sites."
    elif run.study.masks_updates and len(could_train) < MIN_ROSTER:
        yield (
            f"Fewer than {MIN_ROSTER} sites have enough {what} for {run.key} ({reasons}), so updates cannot "
            f"be masked. Add sites, or take {', '.join(few)} out of train_sites and have the others approve an "
            "unmasked study."
        )
