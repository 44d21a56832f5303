import csv
import json
import re

import pytest

from server.report.page import write_report


@pytest.fixture
def content(finished):
    return json.loads((finished / "results.json").read_text())


def page(folder, content):
    (folder / "results.json").write_text(json.dumps(content))
    return write_report(folder).read_text()


def test_the_report_is_one_file_with_the_results_and_says_that_they_are_synthetic(tmp_path, content):
    html = page(tmp_path, content)
    auc = content["tasks"]["svi"]["sites"]["west"]["auc"]
    assert f'{auc["value"]:.2f} <span class="ci">({auc["low"]:.2f}' in html
    assert "no evidence of clinical accuracy" in html
    assert re.findall(r'(?:src|href)="(\w+):', html) == ["data"] * len(list(tmp_path.glob("figures/*")))
    assert all("synthetic data" in figure.read_text() for figure in (tmp_path / "figures").iterdir())
    rows = csv.DictReader((tmp_path / "tables/svi_performance.csv").read_text().splitlines())
    assert [float(row["AUC low"]) for row in rows if row["Patients"].endswith("west")] == [auc["low"]]
    assert page(tmp_path, content) == html


def test_a_name_is_neither_markup_nor_a_formula(tmp_path, content):
    name = "=HYPERLINK(1)<b>$x_$"
    html = page(tmp_path, json.loads(json.dumps(content).replace('"north"', json.dumps(name))))
    assert "=HYPERLINK(1)&lt;b&gt;" in html
    assert "<b>" not in html + (tmp_path / "figures/epe_roc.svg").read_text()
    cells = [
        cell for file in tmp_path.glob("tables/*") for row in csv.reader(file.read_text().splitlines()) for cell in row
    ]
    assert f"'{name}" in cells
    assert not [cell for cell in cells if cell.startswith("=")]


def test_real_data_is_not_called_synthetic(tmp_path, content):
    assert "synthetic" not in page(tmp_path, content | {"synthetic_sites": []}).lower()


def test_withheld_results_are_named_and_text_stays_text(tmp_path, content):
    task = content["tasks"]["epe"]
    task["notes"] = ["<script>alert(1)</script>"]
    withheld = {
        key: {"value": None, "reason": "withheld: few"}
        for key in ["auc", "accuracy", "sensitivity", "specificity", "f1"]
    }
    for site in (*task["sites"].values(), *task["pooled"].values()):
        site.update(withheld, positives=None, negatives=None, roc=None)
    html = page(tmp_path, content)
    assert "north (AUC, Accuracy, Sensitivity, Specificity, F1); east (AUC" in html
    assert "<script>" not in html
    assert not (tmp_path / "figures/epe_roc.svg").exists()
