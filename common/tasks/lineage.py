"""The trainings that made a model. Its folder lists them, so that each site can look up its own part in them."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, ValidationError

from common.errors import UserError
from common.settings import Frozen
from common.storage import digest, file_digest, read_json, write_json
from common.tasks.model_files import INFO, WEIGHTS

LINEAGE = "lineage.json"
ModelDigest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


def model_digest(folder: Path) -> str:
    """Names a model by what it learnt, so that every copy of it has the same name."""
    return file_digest(folder / WEIGHTS).hex() if (folder / WEIGHTS).is_file() else digest(read_json(folder / INFO))


class Generation(Frozen):
    """One training, from scratch or from the generation before it."""

    model: ModelDigest | None  # what came of it; None stands for any number of trainings that nobody recorded
    sites: tuple[str, ...]  # those whose patients it learnt from


class Lineage(Frozen):
    """`lineage.json`. It names sites and no patient."""

    generations: Annotated[tuple[Generation, ...], Field(min_length=1)]  # the oldest first

    @classmethod
    def read(cls, folder: Path) -> Self:
        """That of the model in `folder`. It is one unrecorded generation unless the folder has this model's own."""
        if (folder / LINEAGE).is_file():
            try:
                lineage = cls.model_validate(read_json(folder / LINEAGE))
            except ValidationError as error:
                raise UserError(f"{folder / LINEAGE} is damaged; copy the model's folder again.") from error
            if lineage.generations[-1].model == model_digest(folder):
                return lineage
        return cls(generations=(Generation(model=None, sites=read_json(folder / INFO)["training_sites"]),))

    def write(self, folder: Path) -> None:
        """Into a model's folder."""
        write_json(folder / LINEAGE, self.model_dump(mode="json"))
