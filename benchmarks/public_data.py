"""Where the public scans lie. They are not part of the project; docs/benchmarks.md lists them."""

import os
from pathlib import Path

DATA = Path(os.environ.get("PROSTAFED_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()
MISSING = f"the public scans are not in {DATA}; set PROSTAFED_DATA"


def promise12() -> list[tuple[Path, Path]]:
    """Each scan with its gland mask."""
    scans = sorted(DATA.glob("promise12/*/*_t2.nii.gz"))
    return [(scan, scan.with_name(scan.name.replace("_t2", "_gland"))) for scan in scans]


def whole_scans(organ: str) -> list[tuple[Path, Path]]:
    """Each whole Prostate-Dx scan with its "prostate" or "sv" mask."""
    scans = sorted(DATA.glob("prostate-dx/whole-scans/*_t2.nii.gz"))
    return [(scan, DATA / "prostate-dx/masks" / scan.name.replace("_t2", f"_{organ}")) for scan in scans]
