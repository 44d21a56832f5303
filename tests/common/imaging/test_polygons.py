import numpy as np
import pytest
from contourpy import contour_generator
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path
from scipy import ndimage

from common.imaging.polygons import fill

SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])


def area(polygon):
    (x, y), (next_x, next_y) = polygon.T, np.roll(polygon, -1, axis=0).T
    return abs((x * next_y - next_x * y).sum()) / 2


@given(st.floats(2, 9), st.floats(2, 9), st.floats(0, 1), st.sampled_from([0, 0.01, 0.3, np.pi / 4]))
def test_a_small_polygon_keeps_its_area_and_place_wherever_its_edges_fall(width, height, offset, turn):
    rotation = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    polygon = SQUARE * (width, height) @ rotation + 20 + offset
    mask = fill({1: [polygon]}, (3, 40, 40))
    assert mask.sum() == mask[1].sum() == pytest.approx(area(polygon), abs=0.8 + 0.01 * area(polygon))
    assert ndimage.center_of_mass(mask[1]) == pytest.approx((20 + offset,) * 2, abs=0.6)


def test_two_pieces_whose_errors_would_cancel_each_keep_their_own_area():
    mask = fill({0: [SQUARE * 4.99 + 10, SQUARE * 5.01 + 30]}, (1, 40, 40))
    assert (mask[0, :20].sum(), mask[0, 20:].sum()) == pytest.approx((100, 100), abs=1)


def test_a_large_outline_holds_the_pixels_whose_centres_are_in_it():
    turn = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    polygon = 50.3 + (35 + 6 * np.sin(5 * turn))[:, None] * np.c_[np.cos(turn), np.sin(turn)]
    centres = np.indices((100, 100)).reshape(2, -1).T[:, ::-1]
    np.testing.assert_array_equal(fill({0: [polygon]}, (1, 100, 100)).ravel(), Path(polygon).contains_points(centres))


@pytest.mark.parametrize("through_centres", [False, True])
def test_outlines_that_were_traced_from_a_mask_give_it_back(through_centres):
    distance = np.hypot(*(np.indices((40, 40)) - 19.4))
    ring = (distance < 14) & (distance > 5)
    lines = contour_generator(z=ring.astype(float)).lines(0.9999 if through_centres else 0.5)
    np.testing.assert_array_equal(fill({0: [line[:-1] for line in lines]}, (1, 40, 40))[0], ring)
