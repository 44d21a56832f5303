"""The installed plug-ins. A study can name nothing else, and each is imported only when it is named."""

import pkgutil

from common.protocol.plugin import Plugin
from common.protocol.questions import Needs
from common.settings import require_known

TASKS = {
    "epe": "common.tasks.epe:Epe",
    "svi": "common.tasks.svi:Svi",
}


def task_type(kind: str) -> type[Plugin]:
    require_known("kind", [kind], TASKS)
    plugin: type[Plugin] = pkgutil.resolve_name(TASKS[kind])
    return plugin


def default_needs() -> dict[str, Needs]:
    return {kind: task_type(kind)(kind=kind).needs() for kind in TASKS}
