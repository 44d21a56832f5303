"""The study file."""

from collections import Counter
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, StrictInt, model_validator

from common.protocol.encoding import MAX_SITES
from common.protocol.plugin import Plugin
from common.protocol.registry import TASKS, task_type
from common.settings import Name, Settings


def _task(table: Any) -> Any:
    if isinstance(table, Plugin):
        return table
    if not isinstance(table, dict) or "kind" not in table:
        raise ValueError(f"needs a kind: one of {', '.join(TASKS)}")
    return task_type(str(table["kind"])).model_validate(table)


class Study(Settings):
    name: Name
    seed: Annotated[StrictInt, Field(ge=0, lt=2**63)] = 1
    train_sites: tuple[Name, ...]
    held_out_sites: tuple[Name, ...] = ()
    task: tuple[Annotated[SerializeAsAny[Plugin], BeforeValidator(_task)], ...]

    @model_validator(mode="after")
    def _each_once(self) -> Self:
        if not self.train_sites or not self.task:
            raise ValueError("a study needs a site in train_sites and a [[task]]")
        if len(self.sites) > MAX_SITES:
            raise ValueError(f"a study has at most {MAX_SITES} sites")
        for what, names in (("site", self.sites), ("task", [task.key for task in self.task])):
            name, count = Counter(names).most_common(1)[0]
            if count > 1:
                raise ValueError(f"the {what} {name!r} is listed {count} times; list it once")
        return self

    @property
    def sites(self) -> tuple[str, ...]:
        return self.train_sites + self.held_out_sites

    @property
    def plugins(self) -> dict[str, Plugin]:
        return {task.key: task for task in self.task}
