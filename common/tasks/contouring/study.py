"""The coordinator's half of the segmentation task: the plan, training, Dice, and masks for those who lack them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from common.errors import UserError
from common.imaging.grid import OrganName
from common.imaging.measures import NAMES, Typical
from common.imaging.separable import Floats
from common.models.weights import filled, flatten, state_tensors
from common.protocol.plugin import Conversation, Run, nothing, together
from common.protocol.readiness import Readiness
from common.protocol.rows import GROUPS
from common.stats.estimate import Estimate
from common.stats.means import means_by_site
from common.tasks.contouring import questions
from common.tasks.contouring.model import SegmentationInfo, Segmenter, network_for
from common.tasks.contouring.plan import plan
from common.tasks.local_training import DescribeDevice
from common.tasks.model_files import provenance, require_unseen
from common.tasks.publishing import publish
from common.tasks.readiness import assess_patients
from common.tasks.rounds import NetworkResult, Training, train_rounds, training_sum
from common.tasks.segmentation import Segmentation


class SegmentationResult(NetworkResult):
    info: SegmentationInfo
    sites: Mapping[str, Mapping[str, Estimate | str]]  # its `group`, and ORGAN_dice and ORGAN_hd95_mm
    pooled: Mapping[str, Mapping[str, Estimate]]


def assess(task: Segmentation, run: Run) -> Conversation[Readiness]:
    try:
        _starting_model(task, run)
    except UserError as error:
        return Readiness([str(error)])
    return (yield from assess_patients(task, run))


def train_and_supply(task: Segmentation, run: Run) -> Conversation[SegmentationResult]:
    start, sites = _starting_model(task, run), run.study.sites
    devices, (model, training) = yield from together(
        run.collect(DescribeDevice(), sites),
        _train(task, run, start) if task.rounds else nothing((start, Training())),
    )
    info, weights = model.info, flatten(state_tensors(model.network))
    scored, _ = yield from together(
        run.collect(questions.KeepOverlaps(info=info), sites, weights),
        run.collect(questions.SupplyMasks(info=info), sites, weights),
    )
    if "seminal_vesicle" not in info.organs:
        run.note("No training patient had a contour of the vesicles, so the model outlines only the gland.")
    metrics = {f"{organ}_{name}": top for organ in info.organs for name, top in (("dice", 1), ("hd95_mm", np.inf))}
    present = run.at(list(scored.released))
    groups = {group: who for group, who in GROUPS.items() if present.sites_for(who)}
    asked = [(group, metric) for group in groups for metric in metrics]
    found = yield from together(
        *(means_by_site(present, groups[g], f"{task.key}.{m}_score", metrics[m]) for g, m in asked)
    )
    by_site: dict[str, dict[str, Any]] = {}
    pooled: dict[str, dict[str, Estimate]] = {}
    for (group, metric), (whole, own) in zip(asked, found, strict=True):
        pooled.setdefault(group, {})[metric] = whole
        for site, estimate in own.items():
            by_site.setdefault(site, {"group": group})[metric] = estimate
    result = SegmentationResult(
        **dict(training),
        devices={site: str(device) for site, device in devices.released.items()},
        notes=tuple(run.notes),
        info=info,
        sites=by_site,
        pooled=pooled,
    )
    yield from publish(run, info, model.network.state_dict(), result, training.learnt_from, task.start_from)
    return result


def _train(task: Segmentation, run: Run, start: Segmenter | None) -> Conversation[tuple[Segmenter, Training]]:
    patients, sums = yield from training_sum(run, questions.SumSizes())
    measured, extents, (vesicles,) = np.split(sums, [2 * len(NAMES), -1])
    typical = Typical.from_sums(patients, measured)
    spacing, (organs_mm, scan_mm) = np.exp(np.take(typical.mean, [1, 0, 0])), np.exp(extents / patients).reshape(2, 3)
    chosen = start.info.plan if start else plan(spacing, organs_mm, scan_mm, task.patch_voxels, task.filters)
    torch.manual_seed(run.study.seed)
    network = start.network if start else network_for(chosen)
    weights: Floats = flatten(state_tensors(network))
    train = questions.TrainSegmenter(plan=chosen, **questions.TrainSegmenter.sized_for(network, run))
    weights, training = yield from train_rounds(task, run, weights, train, questions.ValidateSegmenter(plan=chosen))
    both = vesicles > 0 or (start and "seminal_vesicle" in start.info.organs)
    organs: tuple[OrganName, ...] = ("prostate", "seminal_vesicle") if both else ("prostate",)
    origin = provenance(run, training.sites_seen, start.info if start else None)
    info = SegmentationInfo(**origin, plan=chosen, organs=organs, typical=typical)
    return Segmenter(info, filled(network, weights)), training


def _starting_model(task: Segmentation, run: Run) -> Segmenter | None:
    if task.start_from is None:
        return None
    model = Segmenter.read(run.study_folder / task.start_from)
    require_unseen(run, task.start_from, model.info)
    return model
