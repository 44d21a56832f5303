import re

from client.config import Policy
from common.protocol.privacy import Privacy
from common.protocol.study import Study
from docs.reply_table import PAGE, current_page


def test_the_privacy_officers_tables_are_those_of_the_reply_types():
    assert PAGE.read_text() == current_page(), "run: make docs"


def test_every_study_and_policy_setting_is_documented():
    for page, keys in {
        "studies.md": [*Study.model_fields, *Privacy.model_fields],
        "sites.md": Policy.model_fields,
    }.items():
        text = PAGE.with_name(page).read_text()
        assert [key for key in keys if not re.search(rf"`[\w.\[]*{key}\]*`", text)] == []
