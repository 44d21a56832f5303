"""The sets of patients that a site has answered for in earlier runs. A new one differs from each by nobody or by k.

Patients are stored as hashes: one of the ID, and one of the whole record, since a corrected value shows as much as a
new patient does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from common.clinical.patient import Patient, unpadded
from common.disclosure.rounding import is_small
from common.disclosure.sizes import scrambled
from common.protocol.rows import Counts, Mask
from common.protocol.selection import Selection
from common.storage import digest, read_arrays, write_arrays

Hashes = NDArray[np.uint64]


def short_hash(*parts: object) -> int:
    return int(digest(*parts)[:16], 16)


def patient_keys(site: str, patients: Sequence[Patient]) -> Hashes:
    return np.array([short_hash(site, unpadded(patient.id)) for patient in patients], np.uint64)


def selection_key(selection: Selection) -> int:
    """The same for any plug-in and any roster of sites."""
    return short_hash(selection.model_dump_json(include={"splits", "known", "steps"}))


@dataclass(frozen=True)
class _Earlier:
    """Sets of earlier runs, each as a row over today's patients."""

    names: Hashes
    sizes: Counts  # with those who have gone since
    members: Mask
    unchanged: Mask  # those members whose record is as it was

    def distances(self, chosen: Mask) -> Counts:
        """In patients, and in patients who are new, gone or changed."""
        kept, same = self.members[:, chosen].sum(axis=1), self.unchanged[:, chosen].sum(axis=1)
        moved = self.sizes + chosen.sum() - 2 * kept
        return np.array([moved, moved + kept - same])

    def only(self, rows: Mask) -> "_Earlier":
        return _Earlier(self.names[rows], self.sizes[rows], self.members[rows], self.unchanged[rows])


class History:
    def __init__(self, folder: Path, run: str, site: str, patients: Sequence[Patient], least: int) -> None:
        """A run looks back only at those that began before it, so that resuming it changes nothing."""
        self._least = least
        self._keys = patient_keys(site, patients)
        self._records = np.array([short_hash(patient) for patient in patients], np.uint64)
        files = sorted(folder.glob("*.safetensors"))
        own = [file for file in files if file.stem.endswith(run)]
        self._path = own[0] if own else folder / f"{len(files):06}-{run}.safetensors"
        self._earlier = self._read([file for file in files if file < self._path])
        mine = self._read(own)
        self._sets = {(int(name), row.tobytes()): row for name, row in zip(mine.names, mine.members, strict=True)}
        self._is_saved = True

    def cleared(self, selection: Selection, chosen: Mask) -> Mask:
        """`chosen`, or less. A few new patients wait for more; when a few have gone or changed, others go with them."""
        earlier, least = self._earlier, self._least
        # A site's part of a masked figure may be tiny, and is then close to every tiny set. Only its like counts.
        alike = earlier.names == np.uint64(selection_key(selection))
        comparable = alike | ((earlier.sizes >= least) & (chosen.sum() >= least))
        earlier = earlier.only(comparable & earlier.members[:, chosen].any(axis=1))
        if self._is_clear(earlier, chosen):
            return chosen
        near = earlier.only(is_small(earlier.distances(chosen), least).any(axis=0))
        whole = near.members[near.unchanged[:, chosen].sum(axis=1) == near.sizes]
        if len(whole):
            return np.asarray(whole[whole.sum(axis=1).argmax()])
        familiar = near.unchanged.any(axis=0)
        kept = chosen.copy()
        for place in (place for place in np.lexsort([scrambled(self._keys), familiar]) if chosen[place]):
            kept[place] = False
            if self._is_clear(earlier, kept):
                break
        return kept

    def note(self, selection: Selection, chosen: Mask) -> None:
        if chosen.any() and (key := (selection_key(selection), chosen.tobytes())) not in self._sets:
            self._sets[key] = chosen
            self._is_saved = False

    def save(self) -> None:
        """Before the reply that rests on them leaves."""
        if not self._is_saved:
            names = np.array([name for name, _ in self._sets], np.uint64)
            sets = np.packbits(list(self._sets.values()), axis=1)
            write_arrays(self._path, {"keys": self._keys, "records": self._records, "names": names, "sets": sets})
            self._is_saved = True

    def _is_clear(self, earlier: _Earlier, chosen: Mask) -> bool:
        """One that has been answered for already is clear, whatever else is near it."""
        distances = earlier.distances(chosen)
        return bool((distances == 0).all(axis=0).any() or not is_small(distances, self._least).any())

    def _read(self, files: Sequence[Path]) -> _Earlier:
        nobody = np.zeros((0, len(self._keys)), bool)
        parts = [_Earlier(np.zeros(0, np.uint64), np.zeros(0, np.int64), nobody, nobody)]
        for file in files:
            stored, _ = read_arrays(file)
            sets = np.unpackbits(stored["sets"], axis=1, count=len(stored["keys"])).astype(bool)
            _, now, then = np.intersect1d(self._keys, stored["keys"], return_indices=True)
            members, same = np.zeros((len(sets), len(self._keys)), bool), np.zeros(len(self._keys), bool)
            members[:, now] = sets[:, then]
            same[now] = self._records[now] == stored["records"][then]
            parts.append(_Earlier(stored["names"], sets.sum(axis=1), members, members & same))
        return _Earlier(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))
