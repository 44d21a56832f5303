"""The last entry of each site's audit log that the coordinator has seen. A log that is cut or rewritten shows here."""

from pathlib import Path

from common.protocol.messages import LogHead
from common.storage import read_json, write_json


class LogHeads:
    def __init__(self, path: Path) -> None:
        self._path = path
        stored = read_json(path)["sites"] if path.exists() else {}
        self._heads = {site: LogHead.model_validate(head) for site, head in stored.items()}

    def follows(self, site: str, head: LogHead | None) -> bool:
        """Take in a reply's entry, and say whether it can come after the last one seen."""
        last = self._heads.get(site)
        if head is None:
            return False
        self._heads[site] = head
        return (
            last is None or head.number > last.number + 1 or (head.number > last.number and head.previous == last.hash)
        )

    def save(self) -> None:
        write_json(self._path, {"sites": {site: head.model_dump() for site, head in self._heads.items()}})
