"""A federated Cox model on FLamby's six regions, with its penalty chosen by cross-validation on training patients."""

import tempfile
from pathlib import Path

from lifelines.utils import concordance_index

from benchmarks.public_tables import flamby
from benchmarks.tabular import analyse, by_site

PUBLISHED = 0.842  # FedAdam, in Ogier du Terrail et al. (2022)


def pooled_test_c_index(folder):
    frame = flamby()
    covariates = [name for name in frame if name.startswith("feature")]
    penalties = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0]
    found = analyse(
        folder, by_site(frame), {"kind": "cox", "covariates": covariates, "penalty": penalties, "predict": True}
    )["cox"]
    test = frame[frame.split == "test"]
    risk = sum(test[name] * (term["coefficient"]["value"] or 0) for name, term in found["terms"].items())
    return concordance_index(test.followup_days, -risk, test.recurrence), len(test), found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        c_index, patients, found = pooled_test_c_index(Path(folder))
    rare = sum(term["coefficient"]["value"] is None for term in found["terms"].values())
    print(f"Fitted to {found['patients']} patients, at penalty {found['penalty']}; {rare} covariates were too rare.")
    print(f"C-index on the {patients} pooled test patients: {c_index:.4f} (published: {PUBLISHED})")
