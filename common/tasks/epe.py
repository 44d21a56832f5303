"""Extraprostatic extension, from the gland and its margin."""

from typing import Annotated

from pydantic import Field

from common.tasks.organ.task import OrganTask


class Epe(OrganTask):
    purpose = (
        "Trains and tests a network that tells from MRI whether a cancer has grown through the prostate's capsule."
    )
    label = "epe"
    organ = "prostate"

    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.6
