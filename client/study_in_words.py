"""A study in plain words, for the admin who approves it and for an ethics board."""

import json
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

from client.config import SiteConfig
from client.consent import Proposal
from client.ledger import Ledger
from common.clinical.patient import label_columns
from common.disclosure.merging import INTERVAL_TIMES, Merge
from common.disclosure.survey import Survey
from common.imaging.sources import IMAGE_NAMES
from common.keys import PublicKeys
from common.protocol.masking import MIN_ROSTER
from common.protocol.plugin import Plugin
from common.protocol.questions import CollectQuestion, Keep, PooledQuestion, Question, SumQuestion
from common.protocol.rows import EVERYONE
from common.protocol.study import Study
from common.stats.flow import SHARED_QUESTIONS

WIDTH = 100


def study_in_words(config: SiteConfig, proposal: Proposal, pinned: Mapping[str, PublicKeys]) -> str:
    study, site = proposal.study, config.name
    tasks = {task.key: task for task in study.task}
    analyses = [plugin for key, plugin in study.plugins.items() if key not in tasks]
    sections = {
        f"Study {study.name}, as it concerns {site}": _overview(study, site),
        "The other sites": _peers(proposal, site, pinned),
        **{f"Task {key}": _task(study, site, plugin) for key, plugin in tasks.items()},
        **({"Analyses": _analyses(study, site, analyses)} if analyses else {}),
        "Protection": _protection(config, study),
    }
    return "\n\n".join(
        "\n".join([heading, "-" * len(heading), *map(_wrapped, lines)]) for heading, lines in sections.items()
    )


def _wrapped(line: str) -> str:
    return textwrap.fill(line, WIDTH, subsequent_indent="  " if line.startswith("- ") else "")


def _overview(study: Study, site: str) -> Iterator[str]:
    if site in study.train_sites:
        yield (
            f"{site} is a training site. About 60% of its usable patients train the models, 15% choose among them "
            "and 25% test them, unless its table has a split column."
        )
    else:
        yield f"{site} is held out. Its patients test the finished models and have no part in making them."
    yield f"All computing on its patients is done at {site}. The coordinator sends questions and models, never code."
    if study.eligibility:
        rules = study.eligibility.model_dump(mode="json", exclude_defaults=True)
        yield (
            f"Only eligible patients take part ({_settings(rules)}). Deciding that may read the table's treatments, "
            "dates, follow-up and risk factors, and the scans' dates."
        )
    if study.quorum:
        yield f"A round may go on once {study.quorum} training sites have replied."
    yield f"An approval is for exactly these settings (fingerprint {study.fingerprint[:16]}), however often they run."


def _peers(proposal: Proposal, site: str, pinned: Mapping[str, PublicKeys]) -> Iterator[str]:
    for peer in (peer for peer in proposal.study.sites if peer != site):
        role = "trains" if peer in proposal.study.train_sites else "is held out"
        keys, before = proposal.peers.get(peer) or pinned.get(peer), pinned.get(peer)
        yield f"- {peer} {role}. " + (f"Key {keys.fingerprint}" if keys else "Its key is pinned when it is first seen.")
        if before and before != keys:
            yield f"  THIS KEY HAS CHANGED. It was {before.fingerprint}. Ask {peer}'s admin before you approve."
    yield "Each site's admin sees its own key when its client starts. Compare them by another way than the coordinator."


def _task(study: Study, site: str, plugin: Plugin) -> Iterator[str]:
    needs = plugin.needs()
    used = ["the patient ID, to find files and to split patients"]
    if needs.label:
        used.append(f"the column {' or '.join(label_columns(needs.label, needs.label_source))}")
    if needs.recipe:
        images = (IMAGE_NAMES[key] for key in (*needs.recipe.images, *needs.recipe.optional_images))
        used.append(" and the ".join(["the T2 scan", *images]))
    if others := [name for name in needs.variables if not (needs.label and name == needs.label_variable)]:
        used.append(", ".join(others))
    yield plugin.purpose
    yield f"It uses {'; '.join(used)}."
    yield from _what_leaves(study, site, dict.fromkeys([*plugin.questions(), *SHARED_QUESTIONS]))
    yield f"Settings: {_settings(plugin.model_dump(mode='json', exclude={'kind'}, exclude_none=True))}"


def _analyses(study: Study, site: str, analyses: Sequence[Plugin]) -> Iterator[str]:
    for analysis in analyses:
        settings = analysis.model_dump(mode="json", exclude={"name"})
        yield f"- {analysis.key}: {analysis.purpose} Settings: {_settings({k: v for k, v in settings.items() if v})}"
    used = dict.fromkeys(name for analysis in analyses for name in analysis.needs().variables)
    yield f"They use every eligible patient's {', '.join(used)}, and the columns that these are computed from."
    questions = [question for analysis in analyses for question in analysis.questions()]
    yield from _what_leaves(study, site, dict.fromkeys([*questions, *SHARED_QUESTIONS]))


def _what_leaves(study: Study, site: str, questions: Iterable[type[Question]]) -> Iterator[str]:
    yield f"What may leave {site}:"
    for question in questions:
        splits = question.possible_splits()
        if (splits and splits.isdisjoint(study.splits_at(site))) or (
            question is Survey and len(study.sites) < MIN_ROSTER
        ):
            continue
        yield f"- {question.sends}{'' if issubclass(question, Keep) else f' ({_how(study, question)})'}."


def _how(study: Study, question: type[Question]) -> str:
    if question is Survey:
        return "masked"
    if issubclass(question, SumQuestion | Merge) and study.masks(question.possible_splits()):
        return "pooled" if issubclass(question, PooledQuestion | Merge) else "masked"
    return "in the clear" if not issubclass(question, CollectQuestion) or question.is_exact else "in the clear, rounded"


def _settings(values: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={json.dumps(value, separators=(',', ':'))}" for key, value in values.items())


def _small_groups(site: str, least: int, pooled: bool) -> Iterator[str]:
    yield "- Every reply is in the audit log before it is sent."
    if least == 1:
        yield f"- min_patients is 1, so {site} holds nothing back: A FIGURE MAY BE ABOUT A SINGLE PATIENT."
    else:
        yield (
            f"- No exact figure is about fewer than {least} patients, and the patients of any two are the same or "
            f"differ by {least} or more. Where they would not, a few are set aside, or the counts are rounded to "
            f"multiples of {least}. Time and scores are cut into intervals of at least {INTERVAL_TIMES * least}. The "
            f"same holds against {site}'s earlier runs: a few new patients wait for more."
        )
    if pooled:
        yield (
            "- Pooled means masked if three or more sites have such patients, and otherwise in the clear. Masked, "
            f"{site} adds its part however few patients it has, and the rules hold for the total. To apply them, the "
            "coordinator's program sees masked counts that may be small. It keeps only its decisions."
        )


def _protection(config: SiteConfig, study: Study) -> Iterator[str]:
    policy, trains = config.policy, study.trains_at(config.name)
    yield "- No identifier, date, path, free text, image or patient's row leaves."
    yield from _small_groups(config.name, policy.min_patients, study.masks(EVERYONE.splits))
    if trains and study.masks_updates:
        yield "- Masked means that the coordinator can read only the total over three or more sites."
    elif trains:
        yield (
            f"- With fewer than three training sites nothing can be masked: THE COORDINATOR READS {config.name}'s "
            "OWN MODEL UPDATE, which can reveal things about its training patients."
        )
    if trains and study.singles_out_sites:
        yield (
            f"- The study's baselines ({', '.join(study.baselines)}) train further models at one site, or without one. "
            f"Whatever is masked above, THE COORDINATOR CAN THEN READ {config.name}'s OWN MODEL UPDATE and intensity "
            "percentiles, and every site is sent such models to score."
        )
    if trains and (privacy := study.privacy):
        spent = Ledger(config.state, policy).spent("", policy.delta).total
        budget = "no budget is set" if policy.max_epsilon is None else f"the budget is {policy.max_epsilon:g}"
        yield (
            f"- Training has patient-level differential privacy: each run spends epsilon {privacy.epsilon:g} at "
            f"delta {privacy.delta:g}. So far {config.name} has spent {spent:.2f}, and {budget}. It does not cover "
            "patient counts, validation losses, test results or analyses."
        )
    elif trains:
        yield "- There is no differential privacy. A trained model can reveal things about its training patients."
    yield "- Withdrawing stops further replies. It does not take back what has left, or the models made from it."
