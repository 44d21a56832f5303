"""A prediction as files: a page, and masks and heat maps that a viewer lays over the scan."""

import tempfile
from pathlib import Path
from typing import Any

from client.predict.folders import PAGE, claim, replace_files, safe_name
from client.predict.identity import printable
from client.predict.inputs import Where
from client.predict.models import RISKS, Prediction
from common.clinical.variables import variable
from common.console import say
from common.pages import page_template
from common.storage import PARTIAL, write_text

SLICES = 5


def as_row(found: Prediction) -> dict[str, Any]:
    """The patient's figures, by column of the tables."""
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


def exam_columns(found: Prediction) -> dict[str, str | None]:
    """Which exam a row is about, and when it was scored."""
    identity = found.identity
    return {
        "dicom_patient_id": identity.dicom_patient_id,
        "exam_date": identity.exam_date.isoformat() if identity.exam_date else None,
        "series": identity.series,
        "source": identity.source,
        "scored_at": found.scored_at.isoformat(),
    }


def save_patient(found: Prediction, folder: Where) -> Path:
    """Into a folder of the patient's own within `folder`, in place of what was saved for that patient before.

    Returns its page. Another patient's files stay as they are, and so do files that the user added or changed.
    """
    own = claim(Path(folder), found.identity.owner, found.inputs)
    with tempfile.TemporaryDirectory(PARTIAL, ".", own) as scratch:
        images = _write_images(found, Path(scratch))
        page = Path(scratch, PAGE)
        write_text(page, _page(found))
        places = replace_files(own, found.identity.owner, [*images, page], found.inputs)
    for name, place in places.items():
        if place.name != name:
            say(printable(f"{own / name} is kept, since you changed or supplied it. The new one is {place.name}."))
    return places[PAGE]


def _write_images(found: Prediction, folder: Path) -> list[Path]:
    import SimpleITK as sitk

    # Whole percents of the peak are fine enough, and quick to compress.
    heat = {f"{name}_heat": sitk.Cast(100 * image + 0.5, sitk.sitkUInt8) for name, image in found.heat_maps.items()}
    masks = {f"{organ}_mask": sitk.Image(mask) for organ, mask in found.masks.items()}
    files = []
    for name, image in (heat | masks).items():
        # ITK writes this as the NIfTI header's description.
        image.SetMetaData("ITK_FileNotes", f"ProstaFed {found.scored_at.isoformat()}")
        files.append(folder / f"{safe_name(name)}.nii.gz")
        sitk.WriteImage(image, files[-1])
    return files


def _page(found: Prediction) -> str:
    template = page_template("common.explain", "patient.html.j2", variable=variable)
    return template.render(found=found, synthetic=found.synthetic, risks=RISKS, pictures=_pictures(found))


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
