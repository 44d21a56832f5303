"""Choose the config's path for each kind of image, and join those of files that are spread over several folders."""

import glob
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from client.init.config_text import PATHS
from client.init.folders import Folder, Template
from client.init.questions import Draft, Key, Option, Question, quoted

MIN_SHARE = 0.1  # A path with fewer of the patients than this, beside the commonest of its kind, is a stray.
MAX_SHARED_PATIENTS = 0.2  # Two folders with more of their patients in common are rival versions, and not batches.
MAX_UNCLEAR = 5
TITLES = {
    "t2": "T2 scans",
    "adc": "ADC maps",
    "prostate_mask": "prostate masks",
    "seminal_vesicle_mask": "seminal vesicle masks",
    "lesion_mask": "lesion masks",
}


@dataclass(frozen=True)
class _Spread:
    """One kind of file, in one folder or in several."""

    templates: Sequence[Template]
    pattern: str  # as in the config

    @property
    def patients(self) -> frozenset[str]:
        return frozenset().union(*(template.patients for template in self.templates))

    @property
    def sample(self) -> str:
        return f"{quoted(self.pattern)}: {len(self.patients)} patients"


def from_config(target: Path, config: Path) -> str:
    """Relative where both are under the current folder, so that the whole can be moved."""
    if all(place.resolve().is_relative_to(Path.cwd().resolve()) for place in (target, config)):
        return Path(os.path.relpath(target.resolve(), config.resolve().parent)).as_posix()
    return target.absolute().as_posix()


def settle_paths(folders: Sequence[Folder], patients: Collection[str], config: Path, draft: Draft) -> None:
    """`config` is the file that the paths are for."""
    templates = [template for folder in folders for template in folder.templates(patients)]
    for key, title in TITLES.items():
        fitting = [template for template in templates if key in template.keys]
        # Masks that the admin pointed at come before any that lie among the scans.
        fitting = [template for template in fitting if template.folder.holds_masks] or fitting
        spreads = _spreads([template for template in fitting if template.is_dicom] or fitting, config)
        if len(spreads) == 1:
            draft.settings[Key.data(key)] = spreads[0].pattern
        elif spreads:
            options = [Option(quoted(spread.pattern), {Key.data(key): spread.pattern}) for spread in spreads]
            text = f"Which are the {title}? To use several, move or link them into one folder."
            draft.ask(Question(text, options, [spread.sample for spread in spreads]))

    unclear = [template for template in templates if not template.keys]
    scans = _spreads([template for template in unclear if not template.is_mask], config)
    if len(scans) == 1 and "t2" in _lacking(draft):
        draft.settings[Key.data("t2")] = scans.pop().pattern
    masks = _spreads([template for template in unclear if template.is_mask], config)
    for spread in [*scans, *masks][:MAX_UNCLEAR]:
        _ask_kind(spread, draft)


def _lacking(draft: Draft) -> list[str]:
    return [key for key in PATHS if Key.data(key) not in draft.settings]


def _ask_kind(spread: _Spread, draft: Draft) -> None:
    keys = [key for key in _lacking(draft) if key.endswith("_mask") or not spread.templates[0].is_mask]
    options = [Option(TITLES[key], {Key.data(key): spread.pattern}) for key in keys]
    if options:
        draft.ask(Question("What are these files?", [*options, Option("none of these")], [spread.sample]))


def _spreads(templates: Sequence[Template], config: Path) -> list[_Spread]:
    """The commonest first. Templates are joined where they differ only in their folders, and in their patients."""
    spreads: list[_Spread] = []
    for template in sorted(templates, key=lambda template: len(template.patients), reverse=True):
        for place, spread in enumerate(spreads):
            is_batch = len(template.patients & spread.patients) <= MAX_SHARED_PATIENTS * len(template.patients)
            if is_batch and (pattern := _joined([*spread.templates, template], config)):
                spreads[place] = _Spread([*spread.templates, template], pattern)
                break
        else:
            spreads.append(_Spread([template], _pattern(template, config)))
    most = max((len(spread.patients) for spread in spreads), default=0)
    return [spread for spread in spreads if len(spread.patients) >= MIN_SHARE * most]


def _pattern(template: Template, config: Path) -> str:
    return f"{glob.escape(from_config(template.folder.path, config))}/{template.pattern}".rstrip("/")


def _joined(templates: Sequence[Template], config: Path) -> str | None:
    """One pattern for them all, if there is one that reaches into no folder but theirs."""
    roots = {from_config(template.folder.path, config) for template in templates}
    root = _wildcard([glob.escape(root) for root in roots], any_depth=False)
    rest = _wildcard([template.pattern for template in templates], any_depth=True)
    if root is None or rest is None:
        return None
    if not templates[0].is_dicom and len({Path(template.pattern).name for template in templates}) > 1:
        return None
    reached = glob.glob(f"{root}/", root_dir=config.parent) if len(roots) > 1 else roots  # noqa: PTH207
    return f"{root}/{rest}".rstrip("/") if len(reached) == len(roots) else None


def _wildcard(paths: Sequence[str], any_depth: bool) -> str | None:
    """With a star for each folder in which the paths differ."""
    split = [path.split("/") for path in paths]
    if len({len(parts) for parts in split}) == 1:
        joined = [_star(set(names)) for names in zip(*split, strict=True)]
        return None if None in joined else "/".join(map(str, joined))
    shortest = min(map(len, split))
    tail = _common_start([parts[::-1] for parts in split])[::-1]
    head = _common_start(split)[: shortest - len(tail)]
    if not any_depth or not any("{patient}" in part for part in tail):
        return None
    return "/".join([*head, "**", *tail])


def _star(names: set[str]) -> str | None:
    if len(names) == 1:
        return names.pop()
    if any("{patient}" in name or name in ("", "..") for name in names):
        return None
    start = "".join(_common_start(names)).partition("[")[0].rstrip("0123456789*")
    return f"{start}*"


def _common_start(sequences: Iterable[Sequence[str]]) -> list[str]:
    return [items[0] for items in takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))]
