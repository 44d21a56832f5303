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
    assert re.findall(r'(?:src|href)="(\w+):', html) == ["data"] * 4
    assert all("synthetic data" in figure.read_text() for figure in (tmp_path / "figures").iterdir())
    rows = csv.DictReader((tmp_path / "tables/svi_performance.csv").read_text().splitlines())
    assert [float(r["value"]) for r in rows if (r["site"], r["metric"]) == ("west", "auc")] == [auc["value"]]
    assert page(tmp_path, content) == html


def test_a_site_with_an_auc_but_no_curve_is_named(tmp_path, content):
    content["tasks"]["epe"]["sites"]["west"]["roc"] = None
    assert "west: too few patients to release a ROC curve." in page(tmp_path, content)


def test_real_data_is_not_called_synthetic(tmp_path, content):
    assert "synthetic" not in page(tmp_path, content | {"synthetic_sites": []}).lower()


def test_withheld_results_are_named_and_text_stays_text(tmp_path, content):
    task = content["tasks"]["epe"]
    task["notes"] = ["<script>alert(1)</script>"]
    withheld = {
        key: {"value": None, "reason": "withheld: few"}
        for key in ["auc", "accuracy", "sensitivity", "specificity", "f1"]
    }
    for site in task["sites"].values():
        site.update(withheld, positives=None, negatives=None, roc=None)
    html = page(tmp_path, content)
    assert html.count("Withheld: few") == 3
    assert "<script>" not in html
    assert not (tmp_path / "figures/epe_roc.svg").exists()
