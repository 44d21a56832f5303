"""A site's config file."""

import glob
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from common.clinical.patient import COLUMNS
from common.errors import UserError
from common.protocol.privacy import Delta
from common.protocol.registry import TASKS
from common.settings import Count, Name, Settings, read_settings, require_known


def _from_config_folder(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or ".", path.expanduser()).absolute()


def _glob_from_config_folder(pattern: str, info: ValidationInfo) -> str:
    if "{patient}" not in pattern:
        raise ValueError(f"{pattern!r} must hold {{patient}}, which stands for each patient's ID")
    return str(Path(glob.escape(str(Path(info.context or ".").absolute())), Path(pattern).expanduser()))


def _known_device(device: str) -> str:
    require_known("device", [re.sub(r"^cuda:\d+$", "cuda", device)], ("auto", "cpu", "cuda"))
    return device


File = Annotated[Path, AfterValidator(_from_config_folder)]
Pattern = Annotated[str, AfterValidator(_glob_from_config_folder)]


class Data(Settings):
    table: File
    t2: Pattern | None = None
    adc: Pattern | None = None
    prostate_mask: Pattern | None = None
    seminal_vesicle_mask: Pattern | None = None
    lesion_mask: Pattern | None = None
    psa_history: File | None = None
    covariates: tuple[str, ...] = ()
    columns: dict[str, str] = Field(default_factory=dict)

    @field_validator("columns")
    @classmethod
    def _known_columns(cls, columns: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        require_known("column name", columns, (*COLUMNS, *info.data.get("covariates", ())))
        return columns


class Policy(Settings):
    min_patients: Count = 5
    require_approval: bool = True
    allowed: tuple[str, ...] | None = None  # kinds of task and analysis; None allows all
    max_epsilon: Annotated[float, Field(ge=0)] | None = None
    delta: Delta = 1e-5

    @field_validator("allowed")
    @classmethod
    def _known_kinds(cls, kinds: tuple[str, ...]) -> tuple[str, ...]:
        require_known("kind", kinds, TASKS)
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
    if Path(site).suffix or Path(site).name != site:
        return Path(site)
    path = Path("site_configs", f"{site}.toml")
    if not path.is_file():
        raise UserError(f"There is no file {path} under the current folder; give --site the config's path.")
    return path


def read_config(path: Path) -> SiteConfig:
    return read_settings(path, SiteConfig)
