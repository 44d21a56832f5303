"""Keeps labels that were read from the MRI apart. Against them a model shows agreement with a reader, not accuracy."""

from collections.abc import Mapping
from typing import Literal

from common.clinical.variables import LABEL_SOURCES, VARIABLES
from common.disclosure.merging import Merge
from common.protocol.plugin import Conversation, Run, Undefined, together
from common.protocol.rows import Factor, Subgroup, Who
from common.settings import Frozen
from common.stats.estimate import Estimate, attempt
from common.stats.flow import headcount
from common.stats.pairs import auc_within_sites
from common.stats.site_counts import Headcount

MRI = VARIABLES["epe_source"].levels.index("MRI")
Share = Literal["none", "some", "all"]


class SourceFigures(Frozen):
    patients: Headcount
    auc: Estimate  # within sites


class LabelSources(Frozen):
    read_from_mri: Share
    figures: Mapping[Literal["other", "mri"], SourceFigures]  # if there are both


def share_read_from_mri(run: Run, who: Who, label: str) -> Conversation[Share]:
    if label not in LABEL_SOURCES:
        return "all" if label.endswith("_mri") else "none"
    source = Factor(variable=LABEL_SOURCES[label], edges=(MRI - 1,))
    try:
        found = yield from run.merge(Merge(who=who, factors=(source,)))
    except Undefined:
        return "none"
    if found.factors != (source,) or len(found.occupied[0]) > 1:
        return "some"
    return "all" if found.occupied[0] == (MRI,) else "none"


def by_label_source(run: Run, who: Who, label: str, score: str) -> Conversation[LabelSources | None]:
    share = yield from share_read_from_mri(run, who, label)
    if share != "some":
        return LabelSources(read_from_mri=share, figures={}) if share == "all" else None

    def figures(first: int, last: int) -> Conversation[SourceFigures]:
        among = who.inside(Subgroup(variable=LABEL_SOURCES[label], first=first, last=last))
        patients, auc = yield from together(headcount(run, among), attempt(auc_within_sites(run, among, label, score)))
        return SourceFigures(patients=patients, auc=auc)

    other, mri = yield from together(figures(0, MRI - 1), figures(MRI, MRI))
    return LabelSources(read_from_mri=share, figures={"other": other, "mri": mri})
