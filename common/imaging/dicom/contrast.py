"""What kind of image a series is, by the words of its description and image type, and by its b-value."""

import re
from collections.abc import Callable

from common.imaging.dicom.series import Series

HIGH_B_VALUE = 1400  # PI-RADS v2.1 has the high-b image at or above it, and the ADC from lower ones.


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{pattern})(?![a-z])", re.IGNORECASE)


def _says(pattern: str) -> Callable[[Series], bool]:
    """Whether a word of the description, or of the image type, matches."""
    words = _words(pattern)
    return lambda series: bool(words.search(f"{series.description} {series.image_type}"))


says_t2 = _says("t2w?|t2[a-z]*[ft]se[a-z]*|axt2")
says_localiser = _says("loc|locali[sz]er|scout|survey|3.?pl(?:ane)?|t2loc")
says_fat_suppressed = _says("fs|fatsat|spair|spir|stir|tirm")
says_single_shot = _says("haste|ssfse|ssh")
_says_diffusion = _says("diff|diffusion|dwi?|dti|[de]?adc|trace|tracew")
_says_other_contrast = _says("map|t2map|mapping|dce|flair|mip|projection")
_says_exponential = _says("eadc|exp|exponential")

ADC = _words("d?adc|apparent diffusion coefficient")
TRACE = _words("tracew?|isotropic")
MADE = "calc|calculated|comp|computed|syn|synth|synthetic|extrapolated|virtual"
COMPUTED = _words(
    rf"(?:{MADE}|high)[\W_]?(?:b(?:[\W_]?val(?:ue)?)?|dwi?)"  # CALC_BVAL, computed b1400, high-b
    rf"|b[\W_]?\d{{4}}[\W_]*(?:{MADE})"  # b1400 calc
    r"|[cs]dwi|cb(?=\d)|hbv"
)
B_IN_NAME = re.compile(r"(?<![a-z])b[\W_]?(\d{3,4})(?!\d)", re.IGNORECASE)
MAGNITUDE_TYPES, PHASE_TYPES = {"M", "MAGNITUDE"}, {"P", "PHASE"}
PHASE = _words("phase")
PHASE_ENCODING = _words(r"r\W*l|l\W*r|a\W*p|p\W*a|h\W*f|f\W*h|s\W*i|enc[a-z]*|dir[a-z]*|swap[a-z]*|over[a-z]*")


def is_diffusion(series: Series) -> bool:
    return series.b_value > 0 or not {"EP", "DW"}.isdisjoint(series.sequence.split()) or _says_diffusion(series)


def is_other_contrast(series: Series) -> bool:
    """A map, a projection or a phase image. In a description, "phase" mostly names the phase-encoding direction."""
    types = set(series.image_type.upper().split())
    if _says_other_contrast(series) or types & PHASE_TYPES:
        return True
    if types & MAGNITUDE_TYPES or PHASE_ENCODING.search(series.description):
        return False
    return bool(PHASE.search(series.description))


def is_typed_adc(series: Series) -> bool:
    return bool(ADC.search(series.image_type))


def is_adc_map(series: Series) -> bool:
    """Every series of a protocol has its name, which may hold "ADC". What each one is, the scanner adds at the end."""
    if _says_exponential(series) or TRACE.search(series.image_type) or COMPUTED.search(series.image_type):
        return False
    name = series.description
    ending = ADC.split(name)[-1]
    if is_typed_adc(series):
        return not (COMPUTED.search(ending) or (ending != name and TRACE.search(ending)))
    acquired = series.b_value > 0 and series.image_type.startswith("ORIGINAL")
    return ending != name and not (acquired or COMPUTED.search(name) or TRACE.search(ending))


def is_high_b(series: Series) -> bool:
    return max([series.b_value, *map(int, B_IN_NAME.findall(series.description))]) >= HIGH_B_VALUE
