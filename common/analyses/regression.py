"""What Cox and logistic regression share: the terms, the penalty, the fit and its tests, and keeping predictions."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, StrictBool, model_validator

from common.analyses.analysis import Groupings, Names
from common.analyses.parts import PartedAnalysis
from common.clinical.variables import model_of
from common.protocol.plugin import Conversation, Run, Undefined, nothing, together
from common.protocol.questions import Question
from common.protocol.rows import TRAINING, Factor, Subgroup, Who
from common.settings import Frozen
from common.stats.design import Design, Linear, Plan, SumColumns, plan_design
from common.stats.estimate import Estimate, Interval, Test, Unavailable, chi_square, normal, two_sided_p
from common.stats.flow import Gaps, gaps, headcount
from common.stats.newton import Likelihood, Maximum, Problem, evaluate, maximise
from common.stats.predictions import FitInfo, KeepPredictions, Predictor
from common.tasks.model_files import provenance, read_info
from common.tasks.publishing import KeepModel, publish

Penalty = Annotated[float, Field(ge=0, le=1e6)]
MAX_TESTED = 20  # Past this many covariates, they get no likelihood-ratio tests of their own.
TOO_RARE = Unavailable(reason="withheld: too few patients differ in it, so it is left out of the model")


class Coefficient(Frozen):
    coefficient: Estimate
    standard_error: float | None = None
    ratio: Interval | None = None  # of hazards or of odds, for one unit or against `reference`
    p: float | None = None  # Wald's
    reference: str | None = None


class Fit(Gaps):
    patients: int
    events: int
    events_rounded: bool
    penalty: float
    terms: Mapping[str, Coefficient]
    log_likelihood: float  # less the penalty
    likelihood_ratio: Test  # against no covariates
    covariate_tests: Mapping[str, Test]  # each against the model without it
    added_value: Test | None  # of `covariates` over `adjust`


class Regression(PartedAnalysis):
    covariates: Annotated[Names, Field(min_length=1)]
    adjust: Names = ()
    categorical: Groupings = ()
    penalty: Penalty | Annotated[tuple[Penalty, ...], Field(min_length=1, max_length=20)] = 0.0
    predict: StrictBool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = (*self.outcomes, *self.covariates, *self.adjust)
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{twice[0]} is in the model twice, or is its outcome")
        if stray := [name for name in self.categorical if name not in names]:
            raise ValueError(f"categorical names {stray[0]}, which is not among the covariates")
        if self.predict and self.name in map(model_of, names):
            raise ValueError("a fit cannot use its own predictions")
        if self.predict and self.subgroups:
            raise ValueError("a fit that predicts has no subgroups")
        return self

    @property
    @abstractmethod
    def outcomes(self) -> Sequence[str]:
        """The first is a yes or no."""

    @abstractmethod
    def likelihood(self, who: Who, design: Design) -> Likelihood: ...

    @abstractmethod
    def appraise(self, run: Run, who: Who, fit: Fit, full: Linear, base: Linear | None) -> Conversation[Fit]:
        """Add what is particular to this kind of model. `base` is the fit of `adjust` alone."""

    @abstractmethod
    def predictor(self, run: Run, who: Who, linear: Linear) -> Conversation[Predictor]: ...

    def with_threshold(self, run: Run, predictor: Predictor) -> Conversation[Predictor]:
        """Once the sites have kept its predictions."""
        return nothing(predictor)

    @abstractmethod
    def evaluation(self, run: Run) -> Conversation[Frozen]:
        """Of the kept predictions."""

    @property
    def intercepts(self) -> int:
        """How many of its first coefficients are intercepts."""
        return 0

    @property
    def predictors(self) -> Sequence[str]:
        return (*self.covariates, *self.adjust)

    @property
    def fixed_ridge(self) -> float:
        """A part of the penalty that does not grow with the patients."""
        return 0

    @property
    def learns(self) -> bool:
        return self.predict

    @property
    def predicts(self) -> bool:
        return self.predict

    @property
    def required(self) -> Sequence[str]:
        return (*self.outcomes, *self.covariates)

    @property
    def optional(self) -> Sequence[str]:
        return (*self.adjust, *self.subgroups)

    def own_questions(self) -> Sequence[type[Question]]:
        return [SumColumns, KeepPredictions, KeepModel] if self.predict else [SumColumns]

    def part(self, run: Run, who: Who) -> Conversation[Fit]:
        who, fit, full, base = yield from self._fit(run, who)
        return (yield from self.appraise(run, who, fit, full, base))

    def analyse(self, run: Run) -> Conversation[Mapping[str, Any]]:
        if not self.predict:
            return (yield from super().analyse(run))
        who, fit, full, base = yield from self._fit(run, TRAINING)
        self.note_in_sample(run)
        fit, predictor = yield from together(self.appraise(run, who, fit, full, base), self.predictor(run, who, full))
        yield from run.collect(KeepPredictions(model=self.key, predictor=predictor), run.sites)
        predictor = yield from self.with_threshold(run, predictor)
        result = {"sample": "training", "subgroup": None, **dict(fit), **dict((yield from self.evaluation(run)))}
        info = FitInfo(**provenance(run, run.sites_for(who)), predictor=predictor)
        yield from publish(run, info, {}, result, dict.fromkeys(info.training_sites, who))
        return {**result, "threshold": predictor.cut, "parts": []}

    @classmethod
    def scorer(cls, folder: Path) -> FitInfo:
        return read_info(folder, FitInfo)

    def complete_cases(self, run: Run, who: Who) -> Conversation[Who]:
        """Of the adjustments too, but for one that most patients lack. A subgroup is adjusted as the whole is."""
        usable = who.knowing(*self.required)
        asked = [usable.undivided, *(usable.undivided.knowing(name) for name in self.adjust)]
        most, *having = (count.patients for count in (yield from together(*(headcount(run, each) for each in asked))))
        lacking = [name for name, have in zip(self.adjust, having, strict=True) if 2 * have < most]
        if lacking:
            run.note(f"Not adjusted for {', '.join(lacking)}, which most patients lack.")
        return usable.knowing(*(name for name in self.adjust if name not in lacking))

    def _fit(self, run: Run, everyone: Who) -> Conversation[tuple[Who, Fit, Linear, Linear | None]]:
        who = yield from self.complete_cases(run, everyone)
        adjust = [name for name in self.adjust if name in who.known]
        # Within a subgroup its own variable is constant.
        names = [name for name in (*self.covariates, *adjust) if not (who.within and who.within.variable == name)]
        missing, plan = yield from together(
            gaps(run, everyone, who.known), plan_design(run, who, self.outcomes[0], names, self.categorical)
        )
        if not any(term.variable in self.covariates for term in plan.design.terms):
            raise Undefined(f"withheld: too few patients differ in {' or '.join(self.covariates)}")
        if len(self.outcomes) == 1 and plan.events == plan.patients and not plan.events_rounded:
            raise Undefined(f"undefined: every patient has {self.outcomes[0]}")
        penalty = self.penalty
        if isinstance(penalty, tuple):
            penalty = yield from self._cross_validated(run, who, names, penalty)
        penalty += self.fixed_ridge / plan.patients

        owners = np.array([""] * self.intercepts + [term.variable for term in plan.design.terms])
        tested = [] if penalty or len(self.covariates) > MAX_TESTED else [n for n in self.covariates if n in owners]
        adjusted = not penalty and bool(np.isin(owners, adjust).any())
        dropped = [[], names, *([name] for name in tested), *([self.covariates] if adjusted else [])]
        problems = [Problem(self._start(plan), ~np.isin(owners, drop), penalty * plan.patients) for drop in dropped]
        full, empty, *reduced = yield from maximise(run, self.likelihood(who, plan.design), problems)

        def test(log_likelihood: float, without: Sequence[str]) -> Test:
            return chi_square(
                "likelihood ratio", 2 * (full.log_likelihood - log_likelihood), int(np.isin(owners, without).sum())
            )

        fit = Fit(
            **dict(missing),
            patients=plan.patients,
            events=plan.events,
            events_rounded=plan.events_rounded,
            penalty=penalty,
            terms=self._terms(plan, full),
            log_likelihood=full.log_likelihood,
            likelihood_ratio=test(empty.log_likelihood, names),
            covariate_tests={n: test(less.log_likelihood, [n]) for n, less in zip(tested, reduced, strict=False)},
            added_value=test(reduced[-1].log_likelihood, self.covariates) if adjusted else None,
        )
        return who, fit, self._linear(plan, full), self._linear(plan, reduced[-1]) if adjusted else None

    def _start(self, plan: Plan) -> Any:
        """About the best model with no covariates."""
        odds = [math.log((plan.events + 1) / (max(plan.patients - plan.events, 0) + 1))] * self.intercepts
        return np.array([*odds, *[0.0] * len(plan.design.terms)])

    def _cross_validated(
        self, run: Run, who: Who, names: Sequence[str], penalties: Sequence[float]
    ) -> Conversation[float]:
        """The penalty under which left-out folds add most to the likelihood (Verweij and van Houwelingen 1993)."""
        plan = yield from plan_design(run, who, self.outcomes[0], names, self.categorical, in_folds=True)
        start, whole = self._start(plan), self.likelihood(who, plan.design)
        folds = Factor.of("fold").subgroups()
        ridges = np.array(penalties) * plan.patients * (1 - 1 / len(folds))

        def gains(fold: Subgroup) -> Conversation[Any]:
            rest = self.likelihood(who.without(fold), plan.design)
            fits = yield from maximise(
                run, rest, [Problem(start, np.ones(len(start), bool), ridge) for ridge in ridges]
            )
            points = [fit.coefficients for fit in fits]
            inside, outside = yield from together(evaluate(run, whole, points), evaluate(run, rest, points))
            return [a.log_likelihood - b.log_likelihood for a, b in zip(inside, outside, strict=True)]

        return penalties[int(np.sum((yield from together(*map(gains, folds))), axis=0).argmax())]

    def _linear(self, plan: Plan, found: Maximum) -> Linear:
        intercept, slopes = np.split(found.coefficients, [self.intercepts])
        return Linear(design=plan.design, coefficients=tuple(slopes), intercept=intercept.sum())

    def _terms(self, plan: Plan, found: Maximum) -> dict[str, Coefficient]:
        """In the covariates' own units."""
        terms = plan.design.terms
        unscale = np.diag([1.0] * self.intercepts + [1 / term.scale for term in terms])
        unscale[: self.intercepts, self.intercepts :] = [-term.mean / term.scale for term in terms]
        labels = [("intercept", None)] * self.intercepts + [(t.name, plan.references.get(t.variable)) for t in terms]
        values, variances = unscale @ found.coefficients, np.diag(unscale @ found.covariance @ unscale.T)
        results = {}
        for (name, reference), value, variance in zip(labels, values, variances, strict=True):
            interval = normal(value, variance)
            results[name] = Coefficient(
                coefficient=interval,
                standard_error=math.sqrt(variance),
                ratio=Interval(**{key: math.exp(min(limit, 700)) for key, limit in interval}),
                p=two_sided_p(value, variance),
                reference=reference,
            )
        return results | {name: Coefficient(coefficient=TOO_RARE) for name in plan.too_rare}
