"""A prediction as files: a page, and masks and heat maps that a viewer lays over the scan."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from client.predict.inputs import Where
from client.predict.models import RISKS, Prediction
from common.clinical.variables import variable
from common.pages import page_template
from common.storage import write_text

SLICES = 5


def as_row(found: Prediction) -> dict[str, Any]:
    by_model = {"probability": found.probabilities, "call": found.calls, "score": found.scores}
    return {
        "patient": found.patient,
        **{f"{m}_{output}": values[m] for m in found.scores for output, values in by_model.items() if m in values},
        **{name: found.risks.get(name) for name in RISKS},
        **{f"{organ}_ml": volume for organ, volume in found.volumes_ml.items()},
        **{f"{organ}_mask": origin for organ, origin in found.mask_origins.items()},
        "warnings": list(found.warnings),
        "problems": list(found.problems),
    }


def save_patient(found: Prediction, folder: Where) -> Path:
    """Into a folder of the patient's own within `folder`. Returns its page."""
    import SimpleITK as sitk

    own = Path(folder, quote(found.patient, safe=" ").replace(".", "%2E", found.patient.startswith(".")))
    own.mkdir(parents=True, exist_ok=True)
    # Whole percents of the peak are fine enough, and quick to compress.
    heat = {f"{name}_heat": sitk.Cast(100 * image + 0.5, sitk.sitkUInt8) for name, image in found.heat_maps.items()}
    for name, image in (heat | {f"{organ}_mask": mask for organ, mask in found.masks.items()}).items():
        sitk.WriteImage(image, own / f"{name}.nii.gz")
    page = page_template("common.explain", "patient.html.j2", variable=variable).render(
        found=found, synthetic=found.synthetic, risks=RISKS, pictures=_pictures(found)
    )
    write_text(own / "page.html", page)
    return own / "page.html"


def _pictures(found: Prediction) -> dict[str, str]:
    import numpy as np
    import SimpleITK as sitk

    from common.explain.pictures import heat_strip
    from common.imaging.loading import on_grid_of

    if found.exam is None or not (found.masks or found.heat_maps):
        return {}
    exam, pictures = found.exam, {}
    scan, spacing = sitk.GetArrayViewFromImage(exam.scan), exam.spacing_mm_zyx.tolist()
    masks = {organ: on_grid_of(exam.scan, mask) > 0 for organ, mask in found.masks.items()}
    for name, image in found.heat_maps.items():
        heat = on_grid_of(exam.scan, image)
        outline = masks.get("seminal_vesicle" if name == "svi" else "prostate", heat > 0)
        pictures[name] = heat_strip(scan, spacing, heat, outline, SLICES)
    return pictures or {"masks": heat_strip(scan, spacing, None, np.any(list(masks.values()), axis=0), SLICES)}
