"""What `client predict` asks of any trained model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from common.errors import ImageError
from common.imaging.grid import OrganName
from common.protocol.rows import Rows
from common.tasks.model_files import ModelInfo

if TYPE_CHECKING:
    from common.imaging.exam import Exam
    from common.models.hardware import Hardware


@dataclass(frozen=True)
class Finding:
    outputs: Mapping[str, float] = field(default_factory=dict)  # by variable, such as epe_probability
    warnings: Sequence[str] = ()
    heat_map: Any = None  # an image from 0 to 1, on the grid of the exam's scan
    predicted: Sequence[OrganName] = ()  # the masks that it gave the exam

    @classmethod
    def of_values(
        cls,
        model: str,
        names: Iterable[str],
        outputs: Callable[[Rows], Mapping[str, Any]],
        value_of: Callable[[str], float],
    ) -> "Finding":
        """For a model of these variables alone."""
        if lacking := [name for name in dict.fromkeys(names) if np.isnan(value_of(name))]:
            raise ImageError(f"it needs {' and '.join(lacking)}")
        found = outputs(Rows(lambda name: np.array([value_of(name)]), np.arange(1)))
        return cls({f"{model}_{output}": values.item() for output, values in found.items()})


class Scorer(Protocol):
    @property
    def info(self) -> ModelInfo: ...

    def apply(self, exam: "Exam", value_of: Callable[[str], float], hardware: "Hardware") -> Finding:
        """`value_of` gives any variable, earlier models' outputs included. Raises `ImageError` if it cannot score."""
