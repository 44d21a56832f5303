"""The demo: four synthetic hospitals and a study small enough for a laptop."""

from pathlib import Path

from common.console import say
from common.locks import holding
from common.phantom.hospitals import HOSPITALS, write_hospitals
from common.storage import write_text

STUDY = """\
name = "demo"
seed = {seed}
train_sites = ["north", "east", "south"]
held_out_sites = ["west"]

# The published grid has 27 times as many voxels.
[[task]]
kind = "epe"
rounds = 18
spacing_mm_zyx = [3, 1.5, 1.5]

[[task]]
kind = "svi"
rounds = 8
spacing_mm_zyx = [3, 1.5, 1.5]
"""


def write_demo(folder: Path, seed: int = 1) -> Path:
    """Write the hospitals unless they are there already, and return the study's path."""
    study = folder / "study.toml"
    with holding(folder):
        if not study.exists():
            say(f"Making {len(HOSPITALS)} synthetic hospitals in {folder}")
            write_hospitals(folder, HOSPITALS, seed)
            write_text(study, STUDY.format(seed=seed))  # Last, as the sign that all else is there.
    return study
