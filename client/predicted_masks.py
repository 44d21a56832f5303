"""Masks that a segmentation model made for this site, and the admin's review of them. A site's own always win."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote

from client.cache import Cache, Job
from client.locating import Absence, Located
from common.errors import ImageError
from common.imaging.grid import OrganName
from common.imaging.recipes import WholeScan
from common.imaging.sources import MaskSource, ScanSource
from common.protocol.questions import MaskOrigin, Outliner
from common.storage import file_digest, read_arrays, read_json, write_json

if TYPE_CHECKING:
    from common.imaging.exam import Exam

Verdict = Literal["accepted", "rejected"]
LATEST = "masks/latest.json"


class PredictedMasks:
    """Those of one model. Only a run writes `predicted.json`, and only `client review` writes `review.json`."""

    def __init__(self, state: Path, model: str) -> None:
        self.folder = state / "masks" / model[:16]
        self._state, self._model, self._cache = state, model, Cache(state / "cache")

    @classmethod
    def named_in(cls, state: Path, pointer: Path) -> "PredictedMasks | None":
        return cls(state, read_json(pointer)["model"]) if pointer.exists() else None

    @classmethod
    def latest(cls, state: Path) -> "PredictedMasks | None":
        return cls.named_in(state, state / LATEST)

    @cached_property
    def made(self) -> dict[str, dict[str, Any]]:
        """By patient and organ: the scan's digest, and that of the file or else why there is none."""
        return self._read("predicted.json")

    @cached_property
    def _verdicts(self) -> dict[str, dict[str, Any]]:
        return self._read("review.json")

    def file(self, patient: str, organ: OrganName) -> Path:
        return self.folder / f"{quote(patient, safe=' ')}_{organ}.nii.gz"

    def origin(self, patient: str, organ: OrganName) -> MaskOrigin | Literal["rejected"]:
        """A verdict holds for the file that it was given on. A file that the admin has saved over is reviewed."""
        now, said = file_digest(self.file(patient, organ)).hex(), self._verdicts.get(patient, {}).get(organ, {})
        if said.get("file") == now:
            return "rejected" if said["verdict"] == "rejected" else "reviewed"
        return "unreviewed" if self.made[patient][organ].get("file") == now else "reviewed"

    def listed(self) -> list[tuple[str, OrganName]]:
        pairs: list[Any] = [(patient, organ) for patient, organs in self.made.items() for organ in organs]
        return [pair for pair in pairs if self.file(*pair).exists()]

    def judge(self, verdicts: Mapping[tuple[str, OrganName], Verdict]) -> None:
        for (patient, organ), verdict in verdicts.items():
            self._verdicts.setdefault(patient, {})[organ] = {
                "verdict": verdict,
                "file": file_digest(self.file(patient, organ)).hex(),
            }
        write_json(self.folder / "review.json", {"patients": self._verdicts})

    def fill_in(self, located: Located) -> Located:
        """With these masks in place of those that the patient lacks."""
        patient, masks, origins = located.patient.id, dict(located.masks), {}
        organ: Any
        for organ, entry in self.made.get(patient, {}).items():
            if not (self._is_current(located, entry) and _lacks(located, organ)):
                continue
            if not self.file(patient, organ).exists():
                masks[organ] = entry.get("failed", "its predicted file has been deleted")
            elif (origin := self.origin(patient, organ)) == "rejected":
                masks[organ] = f"the predicted one was rejected; supply one, or correct {self.file(patient, organ)}"
            else:
                masks[organ], origins[organ] = MaskSource(organ, (str(self.file(patient, organ)),)), origin
        return replace(located, masks=masks, origins=origins)

    def predict(
        self,
        located: Iterable[Located],
        organs: Sequence[OrganName],
        outliner: Outliner,
        each: Callable[[str, Sequence[Any]], Iterator[Any]],
    ) -> None:
        """What this model has made already, for the same scan, is kept with its review."""
        import SimpleITK as sitk

        wanted: dict[str, tuple[ScanSource, list[OrganName]]] = {}
        for one in located:
            made = self.made.get(one.patient.id, {})
            if isinstance(one.t2, ScanSource):
                lacking = [o for o in organs if not self._is_current(one, made.get(o, {})) and _lacks(one, o)]
                wanted |= {one.patient.id: (one.t2, lacking)} if lacking else {}
        recipe = WholeScan(contoured=False)
        scans = self._cache.prepare_all({p: Job(t2, {}, (recipe,)) for p, (t2, _) in wanted.items()}, "preprocessing")
        for patient in each("segmenting", list(wanted)):
            (t2, lacking), scan = wanted[patient], scans[patient][recipe]
            if isinstance(scan, str):
                continue
            mask_of = outliner(_exam(t2, {}), read_arrays(scan.entry)[0])
            for organ in lacking:
                entry = self.made.setdefault(patient, {})[organ] = {"scan": self._cache.content(t2)}
                self.file(patient, organ).unlink(missing_ok=True)
                try:
                    mask = mask_of(organ)
                    self.folder.mkdir(parents=True, exist_ok=True)
                    sitk.WriteImage(mask, self.file(patient, organ))
                    entry["file"] = file_digest(self.file(patient, organ)).hex()
                except ImageError as error:
                    entry["failed"] = str(error)
        write_json(self.folder / "predicted.json", {"patients": self.made})
        write_json(self._state / LATEST, {"model": self._model})

    def _is_current(self, located: Located, entry: Mapping[str, str]) -> bool:
        return (
            "scan" in entry and isinstance(located.t2, ScanSource) and entry["scan"] == self._cache.content(located.t2)
        )

    def _read(self, name: str) -> dict[str, dict[str, Any]]:
        return dict(read_json(self.folder / name)["patients"]) if (self.folder / name).exists() else {}


def _lacks(located: Located, organ: OrganName) -> bool:
    """Whether nothing is drawn. A mask of the site's own that fails its checks is not replaced."""
    own = located.masks.get(organ)
    if isinstance(own, MaskSource) and isinstance(located.t2, ScanSource):
        return not _exam(located.t2, {organ: own}).has(organ)
    return own is None or isinstance(own, Absence)


def _exam(t2: ScanSource, masks: Mapping[Any, MaskSource]) -> "Exam":
    from common.imaging.exam import Exam

    return Exam(t2, masks)
