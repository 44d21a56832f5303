"""Extraprostatic extension, from the gland and its margin."""

from typing import Annotated

from pydantic import Field

from common.tasks.organ_task import OrganTask


class Epe(OrganTask):
    label = "epe"
    organ = "prostate"

    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.6
