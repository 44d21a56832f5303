"""The skimmer is a second parser, so it must find just what pydicom finds."""

import io
from unittest import mock

import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from common.imaging.dicom import headers
from common.imaging.dicom.diffusion import MAKERS_TAGS
from common.imaging.dicom.skim import WINDOW_BYTES, Unusual
from tests.exams import item

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WORDS = st.text("abcXYZ019 _-=", max_size=15)
CODES = st.lists(st.sampled_from(["ORIGINAL", "M", "ADC", "SE", "EP", "FAT", "YES", "DIFFUSION"]), max_size=4)
NUMBERS = st.floats(-500, 5000).map(lambda number: round(number, 4))
UIDS = st.integers(1, 10**9).map("1.2.{}".format)
REQUIRED = {"SOPInstanceUID": UIDS, "SeriesInstanceUID": UIDS, "Columns": st.integers(1, 1024)}
OPTIONAL = {
    **dict.fromkeys(("StudyInstanceUID", "FrameOfReferenceUID"), UIDS),
    **dict.fromkeys(("PatientID", "ProtocolName", "Manufacturer"), WORDS),
    **dict.fromkeys(("ImageType", "FrameType", "ScanningSequence", "ScanOptions", "AcquisitionContrast"), CODES),
    **dict.fromkeys(("EchoPlanarPulseSequence", "SpectrallySelectedSuppression"), CODES),
    **dict.fromkeys(("EchoTime", "EffectiveEchoTime", "RepetitionTime", "MagneticFieldStrength"), NUMBERS | st.none()),
    **dict.fromkeys(("SeriesNumber", "EchoNumbers", "Rows"), st.integers(0, 2000)),
    **dict.fromkeys(("StudyDate", "SeriesDate"), st.sampled_from(["", "20200229"])),
    "SeriesTime": st.sampled_from(["", "1130", "113059.25"]),
    "SeriesDescription": st.text("t2 äéß_", max_size=12),
    "SequenceName": st.sampled_from(["*tse2d1_25", "*ep_b800t"]),
    "ImageComments": st.sampled_from(["b=1500(0,0,1)", "x" * 3000]),
    "DiffusionBValue": NUMBERS,
    "PhotometricInterpretation": st.sampled_from(["MONOCHROME1", "MONOCHROME2"]),
    "NumberOfFrames": st.sampled_from([1, 1, 1, 2]),
    "PixelSpacing": st.lists(NUMBERS, max_size=2),
    "ImagePositionPatient": st.lists(NUMBERS, min_size=2, max_size=3),
    "ImageOrientationPatient": st.lists(NUMBERS, min_size=5, max_size=6),
}
SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian] * 3 + [uid.DeflatedExplicitVRLittleEndian]


@st.composite
def nested(draw, depth=0):
    """Sequences of either kind of length, that hold wanted tags which are not the file's own."""
    data = item(PatientID="not this one", EchoTime=1) if depth else item()
    for keyword in draw(st.sets(st.sampled_from(["SourceImageSequence", "IconImageSequence"]), max_size=2 - depth)):
        setattr(data, keyword, draw(st.lists(nested(depth + 1), max_size=2)))
        data[keyword].is_undefined_length = draw(st.booleans())
    data.is_undefined_length_sequence_item = draw(st.booleans())
    return data


@st.composite
def files(draw):
    data = draw(nested())
    data.SpecificCharacterSet = draw(st.sampled_from(["ISO_IR 100", "ISO_IR 192"]))
    data.SOPClassUID = draw(st.sampled_from([uid.MRImageStorage] * 8 + [uid.CTImageStorage, uid.SegmentationStorage]))
    data.update(draw(st.fixed_dictionaries(REQUIRED, optional=OPTIONAL)))
    for group in draw(st.sets(st.sampled_from([0x0009, 0x0019, 0x0029, 0x2001]))):
        size = draw(st.integers(0, WINDOW_BYTES) | st.integers(WINDOW_BYTES // 3, WINDOW_BYTES // 2))
        data.private_block(group, "PADDING", create=True).add_new(0x0C, "OB", bytes(2 * size))
    for tag in draw(st.sets(st.sampled_from(MAKERS_TAGS), max_size=2)):
        data.private_block(tag.group, tag.creator, create=True).add_new(tag.element, tag.vr, draw(st.integers(0, 3000)))
    data.add_new("PixelData", "OW", bytes(8))
    data.file_meta = pydicom.FileMetaDataset(item(TransferSyntaxUID=draw(st.sampled_from(SYNTAXES))))
    stream = io.BytesIO()
    data.save_as(stream, enforce_file_format=True)
    return stream.getvalue()[draw(st.sampled_from([0, 0, 132])) :]


def read_both_ways(paths):
    """Also gives the number of files for which the skimmer sufficed."""
    with mock.patch.object(headers, "_parsed", wraps=headers._parsed) as parse:
        skimmed = headers.read_headers(paths)
    with mock.patch.object(headers, "_skimmed", side_effect=Unusual):
        return skimmed, headers.read_headers(paths), len(paths) - parse.call_count


def test_any_header_is_skimmed_as_pydicom_reads_it(tmp_path):
    file, sufficed = tmp_path / "slice.dcm", []

    @settings(max_examples=200)
    @given(files(), st.floats(0, 1))
    def compare(content, share):
        for length in (len(content), round(share * len(content))):
            file.write_bytes(content[:length])
            skimmed, parsed, count = read_both_ways([str(file)])
            assert skimmed == parsed
            if length == len(content):
                assert all(series.kind != "damaged" for series, _ in skimmed)
                sufficed.append(count)

    compare()
    assert sum(sufficed) > len(sufficed) / 2


def test_real_headers_are_skimmed_as_pydicom_reads_them(public_data):
    paths = list(map(str, sorted(public_data.rglob("*.dcm"))))
    skimmed, parsed, sufficed = read_both_ways(paths)
    assert skimmed == parsed
    assert sufficed > 0.9 * len(paths)
