"""Watches a simulation from inside the sites, and looks for a few patients who stand out in what the coordinator holds.

It knows each patient, as no coordinator does, and uses none of the product's own checks.
"""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import combinations, compress, pairwise

import numpy as np
from scipy.linalg import null_space, qr

from client.gate import Gate
from common.clinical.variables import variable
from common.protocol.plugin import Run

COUNTS = re.compile(
    r"(\w+_)?patients|events|positives|negatives|known|counts|left_out|at_risk|unending|up|down|only_\w+"
)
# Past this many, choices of patients are not extended. That leaves out only some sets of four unlike patients.
MOST_CHOICES = 10_000


@dataclass
class Figure:
    """A sum or an answer, as the coordinator reads it: over a masked roster, or from one site."""

    plugin: str
    question: object
    rounded: bool = False
    patients: list = field(default_factory=list)
    values: dict = field(default_factory=lambda: defaultdict(list))  # of the variables that it divides or sums

    def __str__(self):
        return f"{self.plugin} {type(self.question).__name__}({getattr(self.question, 'who', self.question.splits)})"

    @property
    def factors(self):
        return getattr(self.question, "factors", ()) or [f for t in getattr(self.question, "tables", list)() for f in t]

    @property
    def subgroups(self):
        """One that holds every level divides nobody."""
        who = self.question.about
        named = [each for each in (who.within, who.and_within, who.without_fold) if each]
        return [each for each in named if each.first > 0 or each.last < len(variable(each.variable).levels) - 1]

    def cells(self, factors):
        codes = zip(*(self.values[factor] for factor in factors), strict=True)
        found = defaultdict(set)
        for patient, cell in zip(self.patients, codes, strict=True):
            found[cell].add(patient)
        return list(map(frozenset, found.values()))


class Watcher:
    def __init__(self, monkeypatch, least):
        self.least, self.figures, self.problems = least, {}, []
        self._exact_tables = set()
        release, pool = Gate.release, Run.pool

        def watched_release(gate, request, handovers, masker):
            packet = release(gate, request, handovers, masker)
            for handover, reply in zip(handovers, json.loads(packet.header)["items"], strict=True):
                self._see(gate._config.name, request, handover, reply)
            return packet

        def watched_pool(run, question):
            found = yield from pool(run, question)
            for term in found.terms:
                if term.rounded_to == 1:
                    self._exact_tables.add(question)
                elif any(count % least for count in (term.patients, *term.statistics)):
                    self.problems.append(f"{question} is not rounded")
            return found

        monkeypatch.setattr(Gate, "release", watched_release)
        monkeypatch.setattr(Run, "pool", watched_pool)

    def _see(self, site, request, handover, reply):
        item, question, rows = handover.item, handover.question, handover.patients.rows
        name = type(question).__name__
        if item.step != "answer" or reply["kind"] not in ("summed", "collected") or name == "Merge":
            return
        if reply["kind"] == "collected" and not question.is_exact:
            self._require_rough(name, reply["fields"])
            return
        roster = item.roster.sites if item.roster and len(item.roster.sites) >= 3 else (site,)
        figure = self.figures.setdefault(
            (request.run, item.plugin, question, roster), Figure(item.plugin, question, reply.get("rounded", False))
        )
        patients = [(site, case.patient.id) for case in handover.patients.cases]
        if question.about.standing != "usable":
            patients = [(site, f"{question.about.standing} {place}") for place in range(len(rows))]
        if not set(patients) & set(figure.patients):
            figure.patients += patients
            for factor in figure.factors:
                figure.values[factor] += factor.codes(rows).tolist()
            for term in getattr(getattr(question, "design", None), "terms", ()):
                figure.values[term.name] += question.design.matrix(rows)[:, question.design.terms.index(term)].tolist()
            if name == "SumRisks":
                figure.values["recurrence_days"] += rows["recurrence_days"].tolist()

    def _require_rough(self, name, value):
        if isinstance(value, dict | list):
            for each in value.values() if isinstance(value, dict) else value:
                self._require_rough(name, each)
        elif (type(value) is int and value % self.least) or (type(value) is float and value != float(f"{value:.3g}")):
            self.problems.append(f"{name} gives a site's own {value} unrounded")

    @property
    def exact(self):
        """A masked table is rounded, if at all, before any plug-in or file has it."""
        tables = [figure for figure in self.figures.values() if type(figure.question).__name__ == "CrossTable"]
        rounded = [figure for figure in tables if figure.rounded or figure.question not in self._exact_tables]
        return [figure for figure in self.figures.values() if figure.patients and all(figure is not r for r in rounded)]

    def leaks(self, *folders):
        figures = self.exact
        sets = {frozenset(figure.patients): figure for figure in figures}
        return [
            *self.problems,
            *self._small_sets(figures, sets),
            *self._small_remainders(figures),
            *self._fine_intervals(figures),
            *self._rare_terms(figures),
            *(leak for folder in folders for leak in self._stored_counts(folder)),
        ]

    def _is_small(self, count):
        return 0 < count < self.least

    def _small_sets(self, figures, sets):
        for figure in figures:
            crossings = getattr(figure.question, "tables", list)()
            cells = [figure.patients, *(cell for factors in crossings for cell in figure.cells(factors))]
            if any(self._is_small(len(cell)) for cell in cells):
                yield f"{figure} is about a few patients"
        for (first, one), (second, other) in combinations(sets.items(), 2):
            if self._is_small(len(first ^ second)):
                yield f"{one} and {other} differ by {sorted(first ^ second)}"

    def _small_remainders(self, figures):
        """Among all that divide patients by the same variables, or by some of them, any sum or difference counts."""
        families = defaultdict(set)
        for figure in figures:
            dividing = frozenset(subgroup.variable for subgroup in figure.subgroups)
            families[dividing].add(frozenset(figure.patients))
            for factors in getattr(figure.question, "tables", list)():
                if all(factor.has_levels for factor in factors):
                    names = dividing | {f"{factor.variable}{factor.minus or ''}" for factor in factors}
                    families[names].update(figure.cells(factors))
        for names, sets in families.items():
            narrower = [each for others in families if others < names for each in families[others]]
            if few := smallest_remainder(list(sets), self.least, narrower):
                yield f"The figures by {sorted(names)} leave {sorted(few)}"

    def _fine_intervals(self, figures):
        cuts = defaultdict(set)
        for figure in figures:
            question = figure.question
            for factor in getattr(question, "intervals", list)():
                cuts[factor.variable].update(factor.edges)
            if type(question).__name__ == "SumRisks" and not question.to_a_year:
                days = np.array(figure.values["recurrence_days"])
                steps = [((a < days) & (days <= b)).sum() for a, b in pairwise([-1, *question.steps.edges])]
                if any(map(self._is_small, steps)):
                    yield f"{figure} has a step on a few recurrences"
            for factor in (factor for factor in figure.factors if not factor.has_levels):
                if min(Counter(figure.values[factor]).values()) < 3 * self.least and factor.size > 1:
                    yield f"{figure} has a narrow band of {factor.variable}"
        curves = [figure for figure in figures if type(figure.question).__name__ == "SumRisks"]
        days = np.array(
            list({p: d for f in curves for p, d in zip(f.patients, f.values["recurrence_days"], strict=True)}.values())
        )
        intervals = [((a < days) & (days <= b)).sum() for a, b in pairwise([-1, *sorted(cuts["recurrence_days"])])]
        if any(0 < count < 2 * self.least for count in intervals):  # Some of the 3k may be in no curve.
            yield f"The curves' cuts together leave intervals with {intervals} recurrences"

    def _rare_terms(self, figures):
        for figure in figures:
            for term in getattr(getattr(figure.question, "design", None), "terms", ()):
                commonest = Counter(np.round(figure.values[term.name], 9)).most_common(1)[0][1]
                if self._is_small(len(figure.patients) - commonest):
                    yield f"{figure} has the term {term.name}, in which a few differ"

    def _stored_counts(self, folder):
        def walk(value, key):
            if isinstance(value, dict):
                for name, each in value.items():
                    counted = COUNTS.fullmatch(key) and not isinstance(each, dict | bool) and name != "under"
                    yield from walk(each, key if counted else name) if name not in ("study", "settings") else ()
            elif isinstance(value, list):
                for each in value:
                    yield from walk(each, key)
            elif type(value) is int and COUNTS.fullmatch(key) and key != "min_patients" and self._is_small(value):
                yield key, value

        for file in [folder / "results.json", *folder.glob("journal/*.json")]:
            yield from (f"{file.name} has {key} = {value}" for key, value in walk(json.loads(file.read_text()), ""))


def smallest_remainder(sets, least, beside=()):
    """Fewer than `least` patients whom a linear combination of the sets, and perhaps of those beside, is about.

    Patients who are in the same sets go together. Such a combination exists if leaving them out lowers the rank.
    """
    everything, atoms = [*beside, *sets], defaultdict(list)
    for patient in sorted(set().union(*everything)):
        atoms[tuple(patient in each for each in everything)].append(patient)
    matrix, members = np.array(list(atoms), float), list(atoms.values())
    is_small = np.array([len(patients) < least for patients in members])
    members = list(compress(members, is_small))
    projections = [_onto_those_within(part, is_small) for part in (matrix, matrix[:, : len(beside)])]
    sizes, leverages = np.array([len(patients) for patients in members], int), np.diag(projections[0])
    if _spanned_often(projections[0], sizes, least):
        return None
    chosen = np.zeros((1, 0), int)
    for _ in range(1, least):
        if len(chosen) > MOST_CHOICES:
            break
        is_later = np.arange(len(sizes)) > chosen.max(axis=1, initial=-1)[:, None]
        rows, added = np.nonzero(is_later & (leverages > 1e-9) & (sizes[chosen].sum(axis=1)[:, None] + sizes < least))
        chosen = np.column_stack([chosen[rows], added])
        suspects = chosen[leverages[chosen].sum(axis=1) > 1 - 1e-9]
        blocks = [projection[suspects[:, :, None], suspects[:, None, :]] for projection in projections]
        singular = np.linalg.det(np.eye(chosen.shape[1]) - blocks[0]) < 1e-9
        ranks_lost = [(np.linalg.eigvalsh(block[singular]) > 1 - 1e-9).sum(axis=1) for block in blocks]
        for places in suspects[singular][ranks_lost[0] > ranks_lost[1]]:
            return [patient for place in places for patient in members[place]]
    return None


def _spanned_often(projection, sizes, times):
    """Whether that many separate groups of patients each have the full rank, which saves the search."""
    left, rank = sizes.copy(), round(np.trace(projection))
    for _ in range(times if rank else 0):
        _, triangle, order = qr(projection * left**4, pivoting=True)
        if abs(triangle[rank - 1, rank - 1]) < 1e-7:
            return False
        left[order[:rank]] -= 1
    return True


def _onto_those_within(matrix, rows):
    """The projection onto the combinations of its columns that are 0 outside these rows."""
    vectors, strengths, _ = np.linalg.svd(matrix[rows] @ null_space(matrix[~rows], 1e-10), full_matrices=False)
    return vectors[:, strengths > 1e-8] @ vectors[:, strengths > 1e-8].T
