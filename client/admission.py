"""Reads the items of a request, and finds the patients that each may be answered for. No plug-in has a say in that."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from client.run_state import RunState
from client.selections import as_claim
from common.disclosure.register import Claim
from common.disclosure.survey import Survey
from common.protocol.masking import MIN_ROSTER
from common.protocol.messages import Item, Refused
from common.protocol.questions import Case, Keep, PooledQuestion, Question
from common.protocol.rows import Rows
from common.protocol.selection import Partition, Selection
from common.protocol.study import Study
from common.stats.flow import SHARED_QUESTIONS


@dataclass(frozen=True)
class Admitted:
    cases: Sequence[Case]
    rows: Rows  # the same patients
    refused: bool = False  # They are too few, or would be once some were set aside. It is then handed nobody.
    exact_tables: bool = True
    set_aside: bool = False


def read_question(study: Study, item: Item) -> Question:
    if item.plugin not in study.plugins:
        raise Refused("bad_request", f"the study has no task or analysis {item.plugin!r}")
    types = {question.__name__: question for question in (*SHARED_QUESTIONS, *study.plugins[item.plugin].questions())}
    if item.question not in types:
        raise Refused("bad_request", f"{item.plugin} has no question {item.question!r} in this version")
    try:
        return types[item.question].model_validate(item.fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise Refused("bad_request", f"{item.question} has a bad {first['loc']!r}: {first['msg']!r}") from error


def plugins_named(item: Item, question: Question) -> set[str]:
    """Those whose patients must be at hand."""
    selections = [partition.selection for partition in question.partitions] if isinstance(question, Survey) else []
    return {item.plugin, *(selection.plugin for selection in (*selections, item.selection) if selection)}


def is_pooled_under_masks(item: Item) -> bool:
    return item.step == "tally" or (item.roster is not None and len(item.roster.sites) >= MIN_ROSTER)


def admit_all(site: str, state: RunState, asked: Sequence[tuple[Item, Question]]) -> list[Admitted]:
    claims = [_claim(site, item, question) for item, question in asked]
    for claim, (item, _) in zip(claims, asked, strict=True):
        if state.predates_register and claim and claim.selection.in_the_clear and item.selection is None:
            for count in range(len(claim.selection.steps) + 1):
                state.selections.take_as_settled(claim.selection.with_steps(*claim.selection.steps[:count]))
    surveyed = [as_claim(each) for _, survey in asked if isinstance(survey, Survey) for each in survey.partitions]
    state.selections.settle([*filter(None, claims), *surveyed])
    return [_admit(state, item, question, claim) for (item, question), claim in zip(asked, claims, strict=True)]


def training_patients(site: str, study: Study, state: RunState) -> dict[str, int]:
    """Under `[privacy]`, how many each task will be handed, which sets its noise."""
    learners = [task.key for task in study.task if study.privacy and task.learns and task.key in state.cases]
    question = Question(splits=("train",))
    asked = [(Item(plugin=key, question="", fields={}, step="count"), question) for key in learners]
    return {key: len(admitted.cases) for key, admitted in zip(learners, admit_all(site, state, asked), strict=True)}


def _claim(site: str, item: Item, question: Question) -> Claim | None:
    """None for one that describes nobody whom another figure could be about."""
    who = question.about
    if isinstance(question, Keep) or not who.splits or who.standing != "usable":
        return None
    if item.step == "probe" or not question.is_settled:
        return Claim(Selection.of(item.plugin, who, [site]))
    if item.selection and is_pooled_under_masks(item):
        return Claim(item.selection)
    selection = item.selection or Selection.of(item.plugin, who, [site])
    tables = question.tables() if isinstance(question, PooledQuestion) else ()
    return Claim(selection.model_copy(update={"sites": (site,), "in_the_clear": True}), tuple(map(tuple, tables)))


def _admit(state: RunState, item: Item, question: Question, claim: Claim | None) -> Admitted:
    selections = state.selections
    if claim is None:
        return Admitted(*state.patients_for(item.plugin, question.about))
    grant = selections.grant(claim)
    chosen = selections.cells(Partition(selection=claim.selection)) > 0
    cases, rows = state.patients_for(item.plugin, question.about, chosen)
    if grant.selection is None:
        return Admitted(cases, rows, refused=True)
    if question.is_settled and item.step == "answer":
        selections.note_answered(grant.selection)
    set_aside = grant.sets_aside or selections.lacks_any(grant.selection)
    return Admitted(cases, rows, exact_tables=grant.exact_tables and item.exact_tables, set_aside=set_aside)
