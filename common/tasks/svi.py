"""Seminal vesicle invasion, from the vesicles and their margin. It is rare, so training balances it."""

from common.tasks.organ_task import OrganTask, Positive


class Svi(OrganTask):
    label = "svi"
    organ = "seminal_vesicle"

    balance_stages: tuple[Positive, ...] = (1, 3, 6, 10)
