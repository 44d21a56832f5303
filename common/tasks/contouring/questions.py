"""What a site answers for the segmentation task."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from common.imaging.measures import NAMES
from common.imaging.patches import centred_patch, random_patch
from common.imaging.whole_scan import at_spacing, dice, hausdorff_95_mm
from common.models.unet import ORGANS, dice_and_cross_entropy
from common.models.weights import filled
from common.protocol.encoding import Summand
from common.protocol.questions import Case, Done, Keep, Question, SumQuestion, Visit
from common.stats.moments import OwnMoments, SumMoments
from common.storage import Arrays
from common.tasks.contouring.model import SegmentationInfo, Segmenter, as_mask, network_for
from common.tasks.contouring.plan import Plan
from common.tasks.local_training import TRAIN, DescribeDevice, Loss, TrainNetwork, ValidateNetwork
from common.tasks.publishing import KeepModel
from common.tasks.schedule import epoch_batches

# In plain Adam, weight decay alone would take full steps, and wipe out the vesicles' output at a site that has none.
DECOUPLED = partial(torch.optim.AdamW, fused=True)


class SumSizes(SumQuestion):
    sends = (
        "Summed over the training patients: the scans' spacing, extent and median intensity, the organs' size, and "
        "how many have a contour of the vesicles"
    )
    splits: tuple[Literal["train"]] = TRAIN

    @property
    def lengths(self) -> tuple[int, int]:
        return 2 * len(NAMES) + 7, 0

    def answer(self, visit: Visit) -> Summand:
        """The measures and their squares, the logarithms of the extents, and the count."""
        found = [case.arrays("measures", "extent_mm", "organs") for case in visit.cases]
        terms = [
            [*a["measures"], *a["measures"] ** 2, *np.log(a["extent_mm"]).ravel(), len(a["organs"]) - 1] for a in found
        ]
        return Summand(np.sum(terms, axis=0))


class TrainSegmenter(TrainNetwork):
    plan: Plan

    def answer(self, visit: Visit) -> Summand:
        random, task, device = visit.random("train", self.round), visit.plugin, visit.hardware().device
        everyone, spacing = np.zeros(len(visit.cases), bool), np.array(self.plan.spacing_mm_zyx)
        epochs = (epoch_batches(everyone, None, task.batch_size, False, random) for _ in range(task.local_epochs))
        network = filled(network_for(self.plan), visit.attachment)

        def loss(batch: Any) -> torch.Tensor:
            found = [_resampled(visit.cases[i], self.plan, device) for i in batch]
            patches = [
                random_patch(volumes, gland, spacing, self.plan.patch_zyx, random) for volumes, gland, _ in found
            ]
            return _loss(network, torch.stack(patches), torch.stack([drawn for _, _, drawn in found]))

        return self.train(
            visit,
            network,
            [batch for epoch in epochs for batch in epoch],
            loss,
            random,
            channels_last=False,
            optimiser=DECOUPLED,
        )


class ValidateSegmenter(ValidateNetwork):
    plan: Plan

    @torch.no_grad()
    def answer(self, visit: Visit) -> Loss:
        """On one patch around each gland."""
        device, total = visit.hardware().device, 0.0
        network = filled(network_for(self.plan), visit.attachment).to(device).eval()
        for case in visit.cases:
            volumes, gland, drawn = _resampled(case, self.plan, device)
            total += _loss(network, centred_patch(volumes, gland, self.plan.patch_zyx)[None], drawn[None]).item()
        return Loss.of(len(visit.cases), total)


class UseSegmenter(Keep):
    info: SegmentationInfo

    def segmenter(self, visit: Visit) -> Segmenter:
        return Segmenter(self.info, filled(network_for(self.info.plan), visit.attachment))


class KeepOverlaps(UseSegmenter):
    sends = "Nothing: the site segments its test patients, once, and keeps how well that matches its own contours"
    splits: tuple[Literal["test"], Literal["held_out"]] = ("test", "held_out")

    def answer(self, visit: Visit) -> Done:
        segmenter = self.segmenter(visit)
        figures = np.full((len(self.info.organs), 2, len(visit.cases)), np.nan)
        for place, case in enumerate(visit.each("segmenting", visit.cases)):
            scan = case.arrays()
            outlines = segmenter.outline(scan, visit.hardware()).values()
            for rows, outline, drawn in zip(figures, outlines, scan["organs"], strict=False):
                rows[:, place] = dice(outline.mask, drawn), hausdorff_95_mm(outline.mask, drawn, scan["spacing"])
        for organ, (overlap, distance) in zip(self.info.organs, figures, strict=True):
            visit.keep(f"{visit.plugin.key}.{organ}_dice", {"score": overlap})
            visit.keep(f"{visit.plugin.key}.{organ}_hd95_mm", {"score": distance})
        return Done()


class SupplyMasks(UseSegmenter):
    sends = "Nothing: the site outlines the organs that it has no mask of, and keeps the outlines"
    splits: tuple[()] = ()

    def answer(self, visit: Visit) -> Done:
        segmenter = self.segmenter(visit)

        def outliner(exam: Any, scan: Arrays) -> Any:
            outlines = segmenter.outline(scan, visit.hardware())
            return lambda organ: as_mask(exam, organ, outlines[organ])

        visit.supply_masks(segmenter.digest, self.info.organs, outliner)
        return Done()


TRAINING_QUESTIONS: Sequence[type[Question]] = (SumSizes, TrainSegmenter, ValidateSegmenter)
QUESTIONS: Sequence[type[Question]] = (DescribeDevice, KeepOverlaps, SumMoments, OwnMoments, SupplyMasks, KeepModel)


def _resampled(case: Case, plan: Plan, device: torch.device) -> tuple[torch.Tensor, Any, torch.Tensor]:
    """The image and a mask for each organ; the gland's centre; and which organs are drawn."""

    def compute(scan: Arrays) -> Arrays:
        volumes = np.array(
            [at_spacing(v, scan["spacing"], plan.spacing_mm_zyx) for v in (scan["image"], *scan["organs"])]
        )
        centre = np.tensordot(np.indices(volumes.shape[1:]), volumes[1], 3) / volumes[1].sum()
        padded = np.pad(volumes, [(0, 1 + ORGANS - len(volumes)), (0, 0), (0, 0), (0, 0)])
        return {
            "volumes": padded.astype(np.float16),
            "centre": centre,
            "drawn": np.arange(ORGANS) < len(scan["organs"]),
        }

    found = case.derived(compute, plan.spacing_mm_zyx)
    volumes, drawn = (torch.from_numpy(found[name]).to(device).float() for name in ("volumes", "drawn"))
    return volumes, found["centre"], drawn


def _loss(network: torch.nn.Module, patches: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
    return dice_and_cross_entropy(network(patches[:, :1]), patches[:, 1:], drawn)
