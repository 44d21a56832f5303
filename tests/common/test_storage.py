import json

import numpy as np
import pytest

from common.errors import UserError
from common.locks import holding
from common.storage import read_arrays, read_json, replacing, write_arrays, write_text


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_text(tmp_path / "a", "old")
    with pytest.raises(OSError, match="disk full"), replacing(tmp_path / "a") as partial:
        partial.write_text("ne")
        raise OSError("disk full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a", "old")]


def test_what_a_killed_process_half_wrote_is_cleared(tmp_path):
    (tmp_path / ".a.123.prostafed-partial").touch()
    (tmp_path / ".download.partial").touch()
    with holding(tmp_path):
        assert [file.name for file in tmp_path.glob("*partial")] == [".download.partial"]


def test_arrays_in_any_memory_order_come_back_the_same(tmp_path):
    array = np.arange(24.0).reshape(2, 3, 4).transpose(2, 0, 1)
    write_arrays(tmp_path / "a", {"x": array, "step": np.array(3.0)}, {"round": 2})
    arrays, note = read_arrays(tmp_path / "a")
    assert (arrays["x"].tolist(), arrays["step"].tolist(), note) == (array.tolist(), 3, {"round": 2})


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "a").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UserError, match="upgrade ProstaFed"):
        read_json(tmp_path / "a")
