"""Seminal vesicle invasion, from the vesicles and their margin. It is rare, so training balances it."""

from common.tasks.network_task import Stages
from common.tasks.organ.task import OrganTask


class Svi(OrganTask):
    purpose = "Trains and tests a network that tells from MRI whether a cancer has invaded the seminal vesicles."
    label = "svi"
    organ = "seminal_vesicle"

    balance_stages: Stages = (1.0, 3.0, 6.0, 10.0)
