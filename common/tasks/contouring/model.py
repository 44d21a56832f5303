"""A segmentation model, and what it makes of a scan."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from common.errors import ImageError
from common.imaging import loading, masks
from common.imaging.exam import Exam
from common.imaging.grid import OrganName
from common.imaging.measures import Typical, measures
from common.imaging.separable import Floats
from common.imaging.whole_scan import at_spacing, normalised, resized
from common.models.hardware import Hardware
from common.models.unet import UNet, organ_probabilities
from common.models.weights import flatten, state_tensors
from common.storage import Arrays, digest
from common.tasks.contouring.plan import Plan
from common.tasks.model_files import ModelInfo, read_model
from common.tasks.scorer import Finding

# The pieces that are kept, and the least and the most mL that the organ can be. The vesicles are a pair.
PIECES: dict[OrganName, int] = {"prostate": 1, "seminal_vesicle": 2}
PLAUSIBLE_ML: dict[OrganName, tuple[float, float]] = {"prostate": (8, 400), "seminal_vesicle": (0.5, 100)}
# The mean probability inside what is kept. A small organ has more of its voxels at its border.
LEAST_CONFIDENCE: dict[OrganName, float] = {"prostate": 0.85, "seminal_vesicle": 0.8}
LEAST_SHARE = 0.6  # of all that is outlined, in what is kept
CENTRE_REACH_MM = 35  # A scan of the prostate is centred on it, so in plane the gland comes this near to the middle.
VESICLE_REACH_MM = 12  # from the gland


class SegmentationInfo(ModelInfo):
    plan: Plan
    organs: tuple[OrganName, ...]  # those that it was shown contours of
    typical: Typical


def network_for(plan: Plan) -> torch.nn.Module:
    return UNet(plan.kernels, plan.strides, plan.filters)


@dataclass(frozen=True)
class Outline:
    mask: Any  # on the scan's grid
    doubt: str | None  # why it must not be used


@dataclass(frozen=True)
class Segmenter:
    info: SegmentationInfo
    network: Any

    @classmethod
    def read(cls, folder: Path) -> "Segmenter":
        return cls(*read_model(folder, SegmentationInfo, lambda info: network_for(info.plan)))

    @property
    def digest(self) -> str:
        return digest(flatten(state_tensors(self.network)), self.info.plan)

    def outline(self, scan: Arrays, hardware: Hardware) -> dict[OrganName, Outline]:
        """From the arrays of a `WholeScan`. In float32, so that masks do not depend on the machine's precision."""
        plan, spacing = self.info.plan, scan["spacing"]
        image = torch.from_numpy(at_spacing(scan["image"], spacing, plan.spacing_mm_zyx)).to(hardware.device)
        chances = organ_probabilities(self.network.to(hardware.device), image, plan.patch_zyx).cpu().numpy()
        step = spacing * scan["image"].shape / image.shape
        outlines, offsets = {}, (np.indices(image.shape).T - (np.array(image.shape) - 1) / 2) * step
        allowed = np.linalg.norm(offsets[..., 1:], axis=-1).T < CENTRE_REACH_MM
        taken = np.zeros(scan["image"].shape, bool)
        for organ, chance in zip(self.info.organs, chances, strict=False):
            kept, doubt = _main_pieces(chance, allowed, organ, step)
            # Smooth borders come from the probabilities, so those just outside what is kept stay too.
            mask = (resized(chance * ndimage.binary_dilation(kept, np.ones((3, 3, 3))), taken.shape) > 0.5) & ~taken
            outlines[organ], taken = Outline(mask, doubt), mask
            allowed = (
                ndimage.distance_transform_edt(~kept, step) < VESICLE_REACH_MM if not doubt else np.zeros_like(kept)
            )
        return outlines

    def apply(self, exam: Exam, value_of: Callable[[str], float], hardware: Hardware) -> Finding:
        """Gives the exam the masks that it lacks."""
        if not (lacking := [organ for organ in self.info.organs if not exam.has(organ)]):
            return Finding()
        scan = normalised(exam)
        outlines, warnings = self.outline(scan, hardware), []
        for organ in lacking:
            try:
                exam.masks[organ] = as_mask(exam, organ, outlines[organ])
            except ImageError as error:
                if organ == "prostate":
                    raise
                warnings.append(str(error))
        volume = outlines["prostate"].mask.sum() * scan["spacing"].prod()
        warnings += self.info.typical.warnings(measures(scan["spacing"], scan["landmarks"], max(volume, 1)))
        return Finding(warnings=warnings, predicted=[organ for organ in lacking if exam.has(organ)])


def as_mask(exam: Exam, organ: OrganName, outline: Outline) -> Any:
    """In the scan's own geometry, if it passes the checks of any mask."""
    try:
        if outline.doubt:
            raise ImageError(outline.doubt)
        mask = exam.in_own_geometry(loading.like(exam.scan, outline.mask.astype(np.uint8)))
        masks.cleaned(mask, organ)
    except ImageError as error:
        name = organ.replace("_", " ")
        raise ImageError(f"the model cannot segment the {name}: {error}; check the scan, or supply a mask") from error
    return mask


def _main_pieces(chance: Floats, allowed: Any, organ: OrganName, step: Floats) -> tuple[Any, str | None]:
    """The largest of the pieces that reach into `allowed`."""
    pieces, _ = ndimage.label(chance > 0.5)
    sizes = np.bincount(pieces.ravel()) * np.isin(np.arange(pieces.max() + 1), pieces[allowed])
    sizes[0] = 0
    kept = np.isin(pieces, [piece for piece in np.argsort(-sizes)[: PIECES[organ]] if sizes[piece]])
    volume_ml, (least, most) = kept.sum() * step.prod() / 1000, PLAUSIBLE_ML[organ]
    if not least <= volume_ml <= most:
        return kept, f"it finds {volume_ml:.1f} mL"
    if kept.sum() < LEAST_SHARE * sizes.sum():
        return kept, "it finds several"
    return kept, "it is unsure of its outline" if chance[kept].mean() < LEAST_CONFIDENCE[organ] else None
