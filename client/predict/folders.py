"""The patients' folders in `--out`. Each has a manifest that says whose it is, and which of its files we wrote.

A file is replaced or deleted only if the manifest lists it and it still has the content that the manifest gives.
"""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from pydantic import ValidationError

from client.predict.identity import Owner
from common.errors import UserError
from common.settings import Frozen
from common.storage import file_digest, read_json, write_json

PAGE = "page.html"
MANIFEST = ".prostafed.json"
CSV_TABLE = "predictions.csv"
JSON_TABLE = "predictions.json"
LONGEST_NAME = 200  # File systems allow 255 bytes.
# Stands before the number that makes a name unique. In an ID it is quoted, so "7@2" is never patient "7@2"'s.
MARK = "@"


class Manifest(Frozen):
    owner: Owner
    files: Mapping[str, str]  # the digest of each, by name


def safe_name(text: str) -> str:
    """A file name that is not hidden and leads to no other folder."""
    quoted = quote(text, safe=" ")
    return quoted.replace(".", "%2E", quoted.startswith("."))[:LONGEST_NAME]


def claim(out: Path, owner: Owner, inputs: Collection[Path]) -> Path:
    """The folder that this patient has, or else a new one that no other patient has."""
    for folder, manifest in _namesakes(out, owner).items():
        if manifest.owner == owner:
            return folder
    out.mkdir(parents=True, exist_ok=True)
    folders = (out / name for name in _numbered(safe_name(owner.patient)) if name not in (CSV_TABLE, JSON_TABLE))
    folder = next(filter(_reserve, folders))
    _write(folder, Manifest(owner=owner, files={}))
    _set_aside_unlisted(folder, inputs)
    return folder


def replace_files(folder: Path, owner: Owner, new: Sequence[Path], inputs: Collection[Path]) -> dict[str, Path]:
    """Move the `new` files into a claimed folder, in place of all that we wrote there before but this call's `inputs`.

    Returns where each went, by its name. One whose name is taken by a file that must stay gets a number.
    """
    files = _delete_own_files(folder, inputs)
    places = {}
    for file in new:
        suffix = "".join(file.suffixes[-2:])
        places[file.name] = _free_place(folder, file.name.removesuffix(suffix), suffix)
    files |= {places[file.name].name: file_digest(file).hex() for file in new}
    # The manifest goes first, so that a crash leaves no file of ours that it does not list.
    _write(folder, Manifest(owner=owner, files=files))
    for file in new:
        file.replace(places[file.name])
    return places


def withdraw(out: Path, owner: Owner, inputs: Collection[Path]) -> None:
    """Delete what we wrote for a patient who now has no result.

    A scan that has been damaged since no longer shows whose it is. It is taken for the one that was scored from the
    same path, unless that path has held several.
    """
    found = {folder: manifest.owner for folder, manifest in _namesakes(out, owner).items()}
    certain = [folder for folder, other in found.items() if other == owner]
    likely = [folder for folder, other in found.items() if other.may_be(owner)]
    folders = certain or likely
    if len(folders) == 1:
        _empty(folders[0], found[folders[0]], inputs)
    usual = out / safe_name(owner.patient)
    if usual.is_dir() and not (usual / MANIFEST).exists():
        _set_aside_unlisted(usual, inputs)


def withdraw_site(out: Path, site: str, inputs: Collection[Path]) -> None:
    """Delete what we wrote for any patient of a site, those who have left its table included."""
    for folder, manifest in _manifests(out, "").items():
        if manifest.owner.site == site:
            _empty(folder, manifest.owner, inputs)


def _namesakes(out: Path, owner: Owner) -> dict[Path, Manifest]:
    return _manifests(out, safe_name(owner.patient))


def _manifests(out: Path, prefix: str) -> dict[Path, Manifest]:
    folders = sorted(path for path in out.iterdir() if path.name.startswith(prefix)) if out.is_dir() else []
    return {folder: manifest for folder in folders if (manifest := _read(folder))}


def _read(folder: Path) -> Manifest | None:
    """A folder whose manifest cannot be read may be anybody's, and so is left alone."""
    try:
        return Manifest.model_validate(read_json(folder / MANIFEST))
    except (OSError, UserError, ValidationError):
        return None


def _write(folder: Path, manifest: Manifest) -> None:
    write_json(folder / MANIFEST, manifest.model_dump(mode="json"))


def _reserve(folder: Path) -> bool:
    """Of two calls that want one folder at once, only one gets it."""
    try:
        folder.mkdir(exist_ok=True)
        (folder / MANIFEST).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _empty(folder: Path, owner: Owner, inputs: Collection[Path]) -> None:
    """A folder that still holds something stays this patient's, so that nobody else's page lands beside it."""
    _write(folder, Manifest(owner=owner, files=_delete_own_files(folder, inputs)))
    if [path.name for path in folder.iterdir()] == [MANIFEST] and not folder.is_symlink():
        (folder / MANIFEST).unlink()
        folder.rmdir()


def _delete_own_files(folder: Path, inputs: Collection[Path]) -> dict[str, str]:
    """Returns the manifest's entries for those that were spared as `inputs`."""
    manifest = _read(folder)
    written = manifest.files if manifest else {}
    spared = {}
    for file in list(folder.iterdir()):
        if file.name in written and file.is_file() and file_digest(file).hex() == written[file.name]:
            if file.resolve() in inputs:
                spared[file.name] = written[file.name]
            else:
                file.unlink()
    return spared


def _set_aside_unlisted(folder: Path, inputs: Collection[Path]) -> None:
    """Move a page from before there were manifests, with its images, to a folder of their own.

    They cannot be deleted: they may be another patient's, and somebody may have corrected a mask.
    """
    page = (folder / PAGE).read_text("utf-8", "replace") if (folder / PAGE).is_file() else ""
    if "This page shows patients. It stays at the site" not in page:
        return
    heat_maps = [f"{model.lower()}_heat.nii.gz" for model in re.findall(r"<h2>Where the (\S+) model looked", page)]
    names = {PAGE, "prostate_mask.nii.gz", "seminal_vesicle_mask.nii.gz", *heat_maps}
    aside = _free_place(folder.parent, f"{folder.name}{MARK}earlier", "")
    aside.mkdir()
    for file in list(folder.iterdir()):
        if file.name.lower() in names and file.resolve() not in inputs:
            file.rename(aside / file.name)


def _numbered(stem: str, suffix: str = "") -> Iterator[str]:
    yield stem + suffix
    for number in itertools.count(2):
        yield f"{stem}{MARK}{number}{suffix}"


def _free_place(folder: Path, stem: str, suffix: str) -> Path:
    return next(folder / name for name in _numbered(stem, suffix) if not (folder / name).exists())
