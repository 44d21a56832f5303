"""A cache that an earlier version filled. Runs are pinned to its entries' names."""

import numpy as np
import pytest

from client.cache import Cache, Job
from common.imaging.grid import Grid
from common.imaging.recipes import OrganCutout, Slices
from common.imaging.sources import MaskSource, ScanSource
from common.storage import digest, file_digest, read_arrays, write_arrays
from tests.exams import ball, save, volume

RECIPE = Slices(16)


@pytest.fixture
def prepare(tmp_path):
    save(tmp_path, "t2.mha", volume())
    save(tmp_path, "gland.mha", ball(volume()))
    gland = MaskSource("prostate", (str(tmp_path / "gland.mha"),))

    def entry(recipe=RECIPE, read_only=False):
        job = Job(ScanSource(str(tmp_path / "t2.mha")), {"prostate": gland}, [recipe])
        return Cache(tmp_path / "cache", read_only).prepare(job)[recipe].entry

    return entry


def test_an_entry_has_the_name_that_the_first_release_gave_it(prepare, tmp_path):
    def content(name, picked):
        return digest(np.frombuffer(bytes.fromhex(digest(file_digest(tmp_path / name))), np.uint8), picked)

    gland = content("gland.mha", ("prostate", (), (), False))
    assert prepare().stem == digest(3, content("t2.mha", None), [gland], RECIPE)


def test_what_was_read_rightly_keeps_its_name_and_arrays(prepare):
    entry = prepare()
    arrays = read_arrays(entry)[0]
    arrays["gland_share"] += 1e-9  # as from another processor
    write_arrays(entry, arrays)
    assert prepare() == prepare(read_only=True) == entry
    np.testing.assert_equal(read_arrays(entry)[0], arrays)


def test_an_organ_that_was_cropped_elsewhere_stays_so_unless_its_volume_was_wrong(prepare):
    recipe = OrganCutout(Grid("prostate", (2, 2, 2)))
    entry = prepare(recipe)
    arrays = read_arrays(entry)[0]
    arrays |= {"oversized": np.array([True, False, False]), "first_zyx": arrays["first_zyx"] + 1}
    write_arrays(entry, arrays)
    assert prepare(recipe) == entry
    write_arrays(entry, arrays | {"measures": arrays["measures"] + 0.01})
    assert prepare(recipe) != entry


def test_what_was_read_wrongly_is_made_again_under_another_name(prepare):
    entry = prepare()
    right = read_arrays(entry)[0]
    write_arrays(entry, right | {"gland_share": right["gland_share"][::-1]})
    corrected = prepare()
    assert entry != corrected == prepare(read_only=True)
    np.testing.assert_equal(read_arrays(corrected)[0], right)
    corrected.write_bytes(b"damaged")
    assert prepare() == corrected
