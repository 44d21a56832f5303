"""Which series is the T2 and which the ADC, when names mislead."""

import struct

import pydicom
import pytest

from common.errors import ImageError
from common.imaging.dicom.choice import choose_adc, choose_t2
from common.imaging.dicom.headers import read_headers
from common.imaging.dicom.series import stacks_in
from tests.exams import edit, volume, write_series

SMALL = volume(shape=(8, 4, 4))
SIEMENS, GE, PHILIPS = "SIEMENS MR HEADER", "GEMS_PARM_01", "Philips Imaging DD 001"
DIFFUSION = {
    "public": [(0x00189087, "FD", 1400.0)],
    "public, as bytes": [(0x00189087, "OB", struct.pack("<d", 800))],
    "siemens": [(0x00190010, "LO", SIEMENS), (0x0019100C, "IS", 50)],
    "siemens, as bytes": [(0x00190010, "LO", SIEMENS), (0x0019100C, "OB", b"800 ")],
    "siemens, by sequence": [(0x00180024, "SH", "*re_b1000t")],
    "ge": [(0x00430010, "LO", GE), (0x00431039, "IS", [1400, 8, 0, 0])],
    "ge, plus a billion": [(0x00430010, "LO", GE), (0x00431039, "IS", [1000000800, 8, 0, 0])],
    "philips, in its second block": [
        (0x20010010, "LO", "ANOTHER"),
        (0x20010011, "LO", PHILIPS),
        (0x20011103, "FL", 1e3),
    ],
    "philips, with no creator": [(0x20011003, "FL", 1e3)],
    "philips, after a long value": [
        (0x00291010, "OB", bytes(90_000)),
        (0x20010010, "LO", PHILIPS),
        (0x20011003, "FL", 1e3),
    ],
    "united imaging": [(0x00650010, "LO", "Image Private Header"), (0x00651009, "FD", 1500.0)],
    "hitachi": [(0x00290010, "LO", "MMCPrivate"), (0x00291030, "FD", 1500.0)],
    "canon": [(0x00204000, "LT", "b=1500(0.445,0.000,0.895)")],
}
NO_OBJECTION = {
    "public": [(0x00189087, "FD", 0.0)],
    "ge": [(0x00430010, "LO", GE), (0x00431039, "IS", [1000000000, 4, 0, 0])],
    "philips": [(0x20010010, "LO", PHILIPS), (0x20011003, "FL", 1.7e38)],
    "another maker's tag": [(0x00190010, "LO", "GEMS_ACQU_01"), (0x0019100C, "IS", 800)],
    "nonsense": [(0x00190010, "LO", SIEMENS), (0x0019100C, "OB", b"none")],
}
TYPED_ADC = ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]
DERIVED = ["DERIVED", "SECONDARY"]


def add(files, elements, implicit=False):
    for file in files:
        data = pydicom.dcmread(file)
        for element in elements:
            data.add_new(*element)
        if implicit:
            data.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
        data.save_as(file)


def stacks(folder):
    return stacks_in(read_headers([str(file) for file in sorted(folder.rglob("*.dcm"))]))


def t2_number(folder):
    return choose_t2(stacks(folder), None, None, None).stack.series.number


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize("maker", DIFFUSION)
def test_diffusion_that_only_its_b_value_gives_away_is_never_the_t2(tmp_path, maker, implicit):
    files = write_series(tmp_path, SMALL, SeriesDescription="Prostate ax")
    add(files[3:5], DIFFUSION[maker], implicit)  # The others pass for its b=0 images.
    with pytest.raises(ImageError, match="no axial T2"):
        t2_number(tmp_path)


@pytest.mark.parametrize("maker", NO_OBJECTION)
def test_a_b_value_of_zero_is_no_objection(tmp_path, maker):
    add(write_series(tmp_path, SMALL, number=4), NO_OBJECTION[maker])
    assert t2_number(tmp_path) == 4


@pytest.mark.parametrize(
    ("description", "kind", "is_t2"),
    [
        ("t2_tse_tra phase RL", "M", True),
        ("T2 tra PHASE", "M", True),
        ("Ax T2 FRFSE Phase A/P", "OTHER", True),
        ("T2 R>>L phase", "OTHER", True),
        ("T2 phase encoding swapped", "OTHER", True),
        ("T2 phase", "OTHER", False),
        ("t2_tse_tra", "P", False),
    ],
)
def test_a_phase_direction_is_no_phase_image(tmp_path, description, kind, is_t2):
    write_series(tmp_path / "a", SMALL, number=1)
    write_series(
        tmp_path / "b", SMALL, number=2, SeriesDescription=description, ImageType=["ORIGINAL", "PRIMARY", kind]
    )
    assert t2_number(tmp_path) == (2 if is_t2 else 1)


@pytest.mark.parametrize(
    ("description", "kind"),
    [
        ("ep2d_diff_ADC_CALC_BVAL", TYPED_ADC),
        ("ep2d_diff_ADC_TRACEW", DERIVED),
        ("ep2d_diff", [*TYPED_ADC, "CALC_BVALUE"]),
        ("ep2d_diff_ADC", ["DERIVED", "PRIMARY", "DIFFUSION", "TRACEW"]),
        ("cDWI b2000 from ADC", DERIVED),
        ("Synthetic DWI (ADC)", DERIVED),
        ("ADC b1400 computed", TYPED_ADC),
        ("DWI for ADC", ["ORIGINAL", "PRIMARY", "M_SE"]),
    ],
)
def test_a_diffusion_image_with_adc_in_its_name_or_type_is_never_the_adc(tmp_path, description, kind):
    write_series(tmp_path, SMALL, SeriesDescription=description, ImageType=kind, DiffusionBValue=800.0)
    with pytest.raises(ImageError, match="no ADC map"):
        choose_adc(stacks(tmp_path), None, None)


@pytest.mark.parametrize(
    ("description", "kind"),
    [("ep2d_diff_3scan_trace_p2_ADC", DERIVED), ("diff_calc_b1400_ADC", TYPED_ADC), ("Calculated ADC", DERIVED)],
)
def test_a_true_map_keeps_its_protocols_name_and_b_value(tmp_path, description, kind):
    write_series(tmp_path, SMALL, number=7, SeriesDescription=description, ImageType=kind, DiffusionBValue=800.0)
    assert choose_adc(stacks(tmp_path), None, None).stack.series.number == 7


def test_a_high_b_value_loses_to_a_map_without_one_and_alone_is_flagged(tmp_path):
    tags = {"SeriesDescription": "ADC", "ImageType": TYPED_ADC}
    write_series(tmp_path / "high", SMALL, number=8, DiffusionBValue=2000.0, **tags)
    assert "has a high b-value" in choose_adc(stacks(tmp_path), None, None).notes[0]
    for file in write_series(tmp_path / "map", SMALL, number=7, **tags):
        edit(file, DiffusionBValue=800.0)
    assert choose_adc(stacks(tmp_path), None, None).stack.series.number == 7
