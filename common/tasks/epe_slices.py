"""EPE from 2D slices, by Khosravi et al. (2024, doi 10.1093/biomethods/bpaf032)."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field, StrictInt

from common.clinical.patient import LabelSource
from common.imaging.recipes import OUTLINED, Slices
from common.protocol.questions import Needs
from common.protocol.rows import TRAINING, Who
from common.settings import Count
from common.stats.target import Threshold
from common.tasks.network_task import NetworkTask, Positive, Rounds
from common.tasks.scan_task import ScanTask, epe_needs


class EpeSlices(ScanTask, NetworkTask):
    purpose = (
        "Trains and tests two networks: one picks the MRI slices that show the prostate, and one tells from those "
        "whether a cancer has grown through its capsule."
    )
    home = "common.tasks.slices.study"

    label_source: LabelSource = "best"
    side: Annotated[StrictInt, Field(ge=16, le=512)] = 512
    threshold: Threshold = "validation"

    rounds: Rounds = 50
    patience: Count | None = 7
    batch_size: Annotated[Count, Field(ge=2)] = 64
    learning_rate: Positive = 1e-5
    weight_decay: Annotated[float, Field(ge=0)] = 1e-4
    selector_rounds: Count = 50
    selector_learning_rate: Positive = 1e-4

    @property
    def all_rounds(self) -> int:
        return self.rounds and self.selector_rounds + self.rounds

    @property
    def trainees(self) -> Mapping[str, Who]:
        return {"training patients with a prostate mask": TRAINING.knowing(OUTLINED)}

    def needs(self) -> Needs:
        return epe_needs(self.label_source, Slices(self.side))
