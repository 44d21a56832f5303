"""A site's config file."""

import glob
import re
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from common.clinical.layout import Layout, Text
from common.errors import UserError
from common.imaging.sources import MaskKind, Selection
from common.protocol.privacy import Delta
from common.protocol.registry import ANALYSES, TASKS
from common.settings import Count, Name, Settings, read_settings, require_known


def _from_config_folder(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or ".", path.expanduser()).absolute()


def _glob_from_config_folder(pattern: str, info: ValidationInfo) -> str:
    if not pattern or "{" in pattern.replace("{patient}", ""):
        raise ValueError(f"{pattern!r} must be a path, in which only {{patient}} stands for each patient's ID")
    return str(Path(glob.escape(str(Path(info.context or ".").absolute())), Path(pattern).expanduser()))


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _known_device(device: str) -> str:
    require_known("device", [re.sub(r"^cuda:\d+$", "cuda", device)], ("auto", "cpu", "cuda"))
    return device


File = Annotated[Path, AfterValidator(_from_config_folder)]
Pattern = Annotated[str, AfterValidator(_glob_from_config_folder)]


class Data(Layout):
    table: File
    psa_history: File | None = None
    exclude: tuple[Text, ...] = ()
    t2: Pattern | None = None
    adc: Pattern | None = None
    prostate_mask: Pattern | None = None
    seminal_vesicle_mask: Pattern | None = None
    lesion_mask: Pattern | None = None
    structures: dict[MaskKind, Annotated[Selection, BeforeValidator(_as_list)]] = Field(default_factory=dict)
    scan_dates_shifted: bool = False  # by de-identification, so that they cannot be compared with the table's
    t2_series: dict[str, Text] = Field(default_factory=dict)  # a series' number or UID, by patient
    adc_series: dict[str, Text] = Field(default_factory=dict)

    @field_validator("structures", mode="before")
    @classmethod
    def _known_structures(cls, structures: Any) -> Any:
        require_known("structure", structures if isinstance(structures, dict) else (), get_args(MaskKind))
        return structures


class Policy(Settings):
    min_patients: Count = 5
    require_approval: bool = True
    allowed: tuple[str, ...] | None = None  # kinds of task and analysis; None allows all
    max_epsilon: Annotated[float, Field(ge=0)] | None = None
    delta: Delta = 1e-5

    @field_validator("allowed")
    @classmethod
    def _known_kinds(cls, kinds: tuple[str, ...]) -> tuple[str, ...]:
        require_known("kind", kinds, TASKS | ANALYSES)
        return kinds


class SiteConfig(Settings):
    name: Name
    state: File
    device: Annotated[str, AfterValidator(_known_device)] = "auto"
    synthetic: bool = False
    data: Data
    policy: Policy = Field(default_factory=Policy)

    @model_validator(mode="before")
    @classmethod
    def _default_state(cls, table: Any) -> Any:
        return {"state": f"state/{table.get('name')}", **table}


def config_path(site: str) -> Path:
    """`--site` is a path, or the name of a file in `site_configs`."""
    return Path(site) if Path(site).suffix or Path(site).name != site else Path("site_configs", f"{site}.toml")


def read_config(path: Path) -> SiteConfig:
    if not path.is_file():
        raise UserError(f"There is no file {path}; name a site's config, or write one with client init.")
    return read_settings(path, SiteConfig)
