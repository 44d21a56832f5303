"""What all analyses share: a name, the variables that they may read, and how they fail."""

import difflib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field

from common.clinical.variables import VARIABLES, is_known_after_surgery, roots, variable
from common.disclosure.tables import CrossTable
from common.protocol.plugin import Conversation, Plugin, Run, Undefined, together
from common.protocol.questions import Answer, CollectQuestion, Needs, Question, RowQuestion, Visit
from common.protocol.readiness import Readiness
from common.protocol.rows import EVERYONE, UNSEEN, Factor
from common.settings import Frozen, Name, Variable
from common.stats.design import CannotFit
from common.stats.flow import CountLacking, absences_in_words, exclusions_in_words, flow_by_site, gaps
from common.stats.label_sources import share_read_from_mri
from common.stats.site_counts import CountLevels, Headcount

if TYPE_CHECKING:
    from common.protocol.study import Study


def _each_once(names: tuple[str, ...]) -> tuple[str, ...]:
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{twice[0]!r} is listed twice")
    return names


def _with_levels(name: str) -> str:
    if not variable(name).levels:
        choices = ", ".join(name for name, about in VARIABLES.items() if about.levels)
        raise ValueError(f"{name!r} has no levels; choose a model's call, or from {choices}")
    return name


def _yes_or_no(name: str) -> str:
    if name in VARIABLES and len(VARIABLES[name].levels) != 2:
        raise ValueError(f"{name!r} is not a yes or no")
    return name


Names = Annotated[tuple[Variable, ...], Field(max_length=200), AfterValidator(_each_once)]
Groupings = Annotated[tuple[Annotated[Name, AfterValidator(_with_levels)], ...], AfterValidator(_each_once)]
Binary = Annotated[Name, AfterValidator(_yes_or_no)]
Years = Annotated[float, Field(gt=0, le=50)]


class Coding(Answer):
    is_binary: bool


class CheckCoding(RowQuestion, CollectQuestion[Coding]):
    sends = "Whether an outcome from the site's own covariates has any value but 0 and 1"
    answer_type = Coding

    name: str

    def answer(self, visit: Visit) -> Coding:
        return Coding(is_binary=set(visit.rows[self.name]) <= {0, 1})


class Result(Frozen):
    """Its further fields are the analysis's own, or the `reason` that it has none."""

    model_config = ConfigDict(extra="allow")

    error: str | None  # what the user must fix
    notes: tuple[str, ...]
    after_surgery: tuple[str, ...]  # those of its predictors that are known only then


class Analysis(Plugin):
    name: Name

    @property
    def key(self) -> str:
        return self.name

    @property
    def learns(self) -> bool:
        return False

    @property
    @abstractmethod
    def required(self) -> Sequence[str]:
        """The variables without which it means nothing."""

    @property
    def optional(self) -> Sequence[str]:
        return ()

    @property
    def predictors(self) -> Sequence[str]:
        """The variables whose bearing on the outcome it measures."""
        return ()

    @abstractmethod
    def own_questions(self) -> Sequence[type[Question]]: ...

    @abstractmethod
    def analyse(self, run: Run) -> Conversation[Mapping[str, Any]]: ...

    def needs(self) -> Needs:
        return Needs(variables=tuple(roots(*self.required, *self.optional)))

    def questions(self) -> Sequence[type[Question]]:
        checks = [CheckCoding] if self._own_outcome else []
        return list(dict.fromkeys([CountLacking, *checks, *self.own_questions()]))

    def awaits(self, study: "Study") -> set[str]:
        return super().awaits(study) | {task.key for task in study.task}

    def uses_models(self, study: "Study") -> bool:
        return any(study.owner_of(name) not in (None, self.key) for name in self.needs().variables)

    def note_in_sample(self, run: Run) -> None:
        """For one that learns."""
        owners = {run.study.owner_of(name) for name in self.needs().variables} - {self.key}
        if any(owner and not run.study.plugins[owner].cross_fits for owner in owners):
            run.note("It learnt from a model's outputs for that model's own training patients, and may overrate them.")

    def readiness(self, run: Run) -> Conversation[Readiness]:
        from_tables = [name for name in self.required if not any(map(run.study.owner_of, roots(name)))]
        lacking, missing, rows = yield from together(
            _lacking(run, from_tables), gaps(run, EVERYONE, from_tables), self._site_rows(run)
        )
        if lacking and self._is_listed(run):
            return Readiness(problems=[f"{self.key}: {lack}." for lack in lacking], sites=rows)
        if lacking:
            return Readiness(notes=[f"{self.key} will be left out: {lacking[0]}."], sites=rows)
        return Readiness(notes=[f"{self.key}: {said}" for said in absences_in_words(missing.absent_sites)], sites=rows)

    def _site_rows(self, run: Run) -> Conversation[dict[str, dict[str, str]]]:
        """All analyses have the same patients, so only one shows them: the first that has follow-up, if any has."""
        analyses = [plugin for plugin in run.study.plugins.values() if isinstance(plugin, Analysis)]
        followed = [analysis for analysis in analyses if "recurrence" in analysis.needs().variables]
        if self is not (followed or analyses)[0]:
            return {}
        question = CountLevels(who=EVERYONE.knowing("recurrence"), factor=Factor.of("recurrence"))
        flows, events = yield from together(flow_by_site(run), run.collect(question, run.sites if followed else ()))
        rows = {}
        for site, flow in flows.items():
            rows[site] = {
                "patients": str(flow.usable),
                "with follow-up": "",
                "left out": exclusions_in_words(flow.left_out),
            }
            if site in events.released:
                free, recurred = (Headcount.of(n, run.min_patients(site)) for n in events.released[site].counts)
                rows[site]["with follow-up"] = f"{free} free, {recurred} recurred"
        return rows

    def run(self, run: Run) -> Conversation[Frozen]:
        error = None
        try:
            if lacking := (yield from _lacking(run, self.required)):
                raise CannotFit(f"undefined: {lacking[0]}")
            if name := self._own_outcome:
                codings = yield from run.collect(CheckCoding(who=EVERYONE.knowing(name), name=name), run.sites)
                if not all(coding.is_binary for coding in codings.released.values()):
                    raise CannotFit(f"undefined: {name} is not 0 or 1 for every patient; recode it in [data.codes]")
            found, _ = yield from together(self.analyse(run), self._note_mri_labels(run))
        except Undefined as why:
            found = {"reason": str(why)}
            if isinstance(why, CannotFit) and self._is_listed(run):
                error = str(why).removeprefix("undefined: ")
        late = tuple(filter(is_known_after_surgery, self.predictors))
        return Result(error=error, notes=tuple(run.notes), after_surgery=late, **found)

    def _note_mri_labels(self, run: Run) -> Conversation[None]:
        outcome = getattr(self, "outcome", None)
        of_the_mri = self.uses_models(run.study) or any(name.endswith(("_mri", "pirads")) for name in self.predictors)
        if outcome is None or not of_the_mri:
            return
        who = UNSEEN if self.uses_models(run.study) else EVERYONE
        share = yield from share_read_from_mri(run, who.knowing(*self.required), outcome)
        if share != "none":
            run.note(
                f"{share.capitalize()} of its labels were read from the MRI. Against those, a score of that MRI shows "
                f"agreement with the reader, not accuracy. {outcome.removesuffix('_mri')}_pathology has none."
            )

    @property
    def _own_outcome(self) -> str | None:
        name: str | None = getattr(self, "outcome", None)
        return None if name in VARIABLES else name

    def _is_listed(self, run: Run) -> bool:
        return self in run.study.analysis


def _lacking(run: Run, names: Sequence[str]) -> Conversation[list[str]]:
    """In words, each variable that no patient has. One that a site which is away might have is not among them."""
    found = yield from together(*(run.probe(CrossTable(who=EVERYONE.knowing(name), rough=True)) for name in names))
    lacks = []
    for name, answers in zip(names, found, strict=True):
        if not answers.released and answers.withheld.keys() == answers.causes.keys():
            near = difflib.get_close_matches(name.lower(), VARIABLES, 1, 0.75)
            advice = f"did you mean {near[0]!r}? A" if near else "a"
            own = "" if name in VARIABLES else f" ({advice} column of a site's own must be in its config's covariates)"
            lacks.append(f"no patient at any site has a value for {name}{own}")
    return lacks
