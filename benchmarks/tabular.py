"""Studies of tables alone, from data frames."""

import json

import numpy as np
import pandas as pd

from common.clinical.columns import COLUMNS
from server.simulation import simulate


def write_sites(folder, frames, min_patients=5):
    folder.mkdir(parents=True, exist_ok=True)
    for site, frame in frames.items():
        frame = frame if "patient" in frame else frame.assign(patient=range(len(frame)))
        frame.to_csv(folder / f"{site}.csv", index=False)
        covariates = [name for name in frame if name not in COLUMNS]
        config = f'name = "{site}"\nsynthetic = true\n[data]\ntable = "{site}.csv"\ncovariates = {covariates}\n'
        (folder / f"{site}.toml").write_text(f'{config}decimal_mark = "."\n[policy]\nmin_patients = {min_patients}\n')


def write_analyses(folder, sites, analyses, held_out=(), extra=""):
    lines = ['name = "tables"', f"train_sites = {[s for s in sites if s not in held_out]}"]
    lines += [f"held_out_sites = {list(held_out)}", extra]
    for analysis in analyses:
        lines += ["[[analysis]]", *(f"{key} = {json.dumps(value)}" for key, value in analysis.items())]
    (folder / "study.toml").write_text("\n".join(lines) + "\n")
    return folder / "study.toml"


def analyse(folder, frames, *analyses, held_out=(), min_patients=5):
    """Each analysis's results, by name."""
    write_sites(folder, frames, min_patients)
    run = simulate(write_analyses(folder, frames, analyses, held_out), folder, folder / "run")
    return json.loads((run / "results.json").read_text())["analyses"]


def by_site(frame):
    return {str(site): rows.drop(columns="site") for site, rows in frame.groupby("site")}


def cohort(sizes, seed=0, step_days=30):
    """Made-up patients with tied times and scores, at sites that differ."""
    random, site = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    count, shift = len(site), random.normal(0, 0.4, len(sizes))[site]
    x, grade = random.normal(shift), random.integers(1, 6, count)
    surgery = random.random(count) < 0.6
    days = random.exponential(2500 * np.exp(-0.7 * x - 0.2 * (grade - 3) - shift - 0.5 * surgery))
    last = random.uniform(200, 4000, count)
    columns = {
        "site": [f"s{number}" for number in site],
        "x": x,
        "noisy": (x + random.normal(size=count)).round(1),
        "age": random.integers(45, 85, count),
        "grade_group": grade,
        "treatment": np.where(surgery, "prostatectomy", "radiotherapy"),
        "epe": (random.logistic(x + 0.3 * (grade - 3)) > 0).astype(int),
        "recurrence": (days <= last).astype(int),
        "followup_days": np.ceil(np.minimum(days, last) / step_days) * step_days,
    }
    return pd.DataFrame(columns)
