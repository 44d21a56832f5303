"""Segmentation of PROMISE12, with its three hospitals as sites: federated, pooled, and with each held out.

Every third patient of a hospital is a test patient. The sites are too small for validation patients, so each model is
that of the last round, and too small for the default min_patients.
"""

import json
import sys
import time
from pathlib import Path

from benchmarks.public_data import DATA, promise12
from server.simulation import simulate

OUT = Path("runs", "segmentation")
HOSPITALS = ["BIDMC", "RUNMC", "UCL"]
CONFIG = """name = "{name}"
[data]
table = "{name}.csv"
t2 = "{data}/promise12/*/{{patient}}_t2.nii.gz"
prostate_mask = "{data}/promise12/*/{{patient}}_gland.nii.gz"
[policy]
min_patients = 1
"""


def write_sites():
    rows = {name: [] for name in HOSPITALS}
    for scan, _ in promise12():
        own = rows[scan.parent.name]
        own.append(f"{scan.name[:6]},{'test' if len(own) % 3 == 1 else 'train'}\n")
    OUT.mkdir(parents=True, exist_ok=True)
    for name, lines in (rows | {"pooled": [line for own in rows.values() for line in own]}).items():
        (OUT / f"{name}.csv").write_text("patient,split\n" + "".join(lines))
        (OUT / f"{name}.toml").write_text(CONFIG.format(name=name, data=DATA))


def train(name, settings=""):
    held_out = [name] if name in HOSPITALS else []
    sites = ["pooled"] if name == "pooled" else [site for site in HOSPITALS if site != name]
    study = OUT / f"study-{name}.toml"
    head = f'name = "{name}"\ntrain_sites = {sites}\nheld_out_sites = {held_out}\n'
    study.write_text(f'{head}[[task]]\nkind = "segmentation"\n{settings}')
    began = time.monotonic()
    task = json.loads((simulate(study, OUT, OUT / name) / "results.json").read_text())["tasks"]["segmentation"]
    print(f"{name}: {(time.monotonic() - began) / 60:.1f} minutes on {set(task['devices'].values())}")
    for who, found in (task["pooled"] | task["sites"]).items():
        dice = "{value:.3f} ({low:.2f} to {high:.2f})".format(**found["prostate_dice"])
        print(f"  {who}: Dice {dice}, HD95 {found['prostate_hd95_mm']['value']:.1f} mm", flush=True)


if __name__ == "__main__":
    write_sites()
    for name in sys.argv[1:] or ["federated", "pooled", *HOSPITALS]:
        train(name)
