"""Write the commented config, and say what is left to fill in."""

import glob
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import typer

from client.index import Index
from client.init.folders import Folder
from client.init.headings import Matches, find_header, match_columns
from common.clinical.cells import plain
from common.console import say
from common.errors import UserError
from common.settings import require_site_name
from common.storage import make_private, write_text

PATHS = {
    "t2": "The axial T2 is picked from each exam's headers.",
    "adc": "",
    "prostate_mask": "The epe task needs it.",
    "seminal_vesicle_mask": "The svi task needs it.",
    "lesion_mask": "",
}
UNSETTLED = {
    "date_order": ('"day_first"', 'The dates could be either way round; it is "day_first" or "month_first".'),
    "decimal_mark": ('"."', 'Numbers such as 1,234 could be thousands or decimals; it is "." or ",".'),
}
MAX_CODES = 12


def write_config(path: Path, table: Path, images: Path | None, masks: Path | None) -> None:
    name = path.stem
    require_site_name(name)
    if path.exists():
        raise UserError(f"{path} exists already; edit it, or delete it to start again.")
    sheet = find_header(table)
    make_private(state := path.parent / "state" / name)
    folders = {
        holds_masks: Folder.survey(folder, Index(state / "cache"), name)
        for holds_masks, folder in enumerate((images, masks))
        if folder
    }
    matches = match_columns(sheet, {identifier for folder in folders.values() for identifier in folder.possible_ids()})

    patterns: dict[str, str] = {}
    unclear = []
    for holds_masks, folder in folders.items() if "patient" in matches.sure else ():
        root = glob.escape(_from_config(folder.path, path))
        found, others = folder.patterns(matches.patients, bool(holds_masks))
        patterns |= {
            key: f"{root}/{rest}".rstrip("/") for key, rest in found.items() if key.endswith("_mask") or not holds_masks
        }
        unclear += [f"{root}/{rest}" for rest in others]
    write_text(path, "\n".join(_lines(name, _from_config(table, path), patterns, unclear, matches)) + "\n")

    typer.echo(path)
    say(
        f"Matched {len(matches.sure)} columns: "
        + ", ".join(f"{ours} = {_quoted(theirs)}" for ours, theirs in matches.sure.items())
    )
    for key, pattern in patterns.items():
        say(f"Found {key} = {_quoted(pattern)}")
    if left := list(_left_to_do(matches, patterns, unclear, bool(folders))):
        say("\n  - ".join([f"Left to fill in, in {path}:", *left]))
    say(f"Next: client check --site {name if path.parent == Path('site_configs') else path}")


def _from_config(target: Path, config: Path) -> str:
    """Relative where both are under the current folder, so that the whole can be moved."""
    if all(place.resolve().is_relative_to(Path.cwd().resolve()) for place in (target, config)):
        return Path(os.path.relpath(target.resolve(), config.resolve().parent)).as_posix()
    return target.absolute().as_posix()


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "")


def _lines(name: str, table: str, patterns: Mapping[str, str], unclear: list[str], matches: Matches) -> Iterator[str]:
    yield "# Paths are relative to this file, and {patient} stands for a patient's ID. See docs/sites.md."
    yield f"name = {_quoted(name)}  # As in the coordinator's invite. It enters the split, so keep it fixed."
    yield f"\n[data]\ntable = {_quoted(table)}"
    for key, comment in PATHS.items():
        line = f"{key} = {_quoted(patterns[key])}" if key in patterns else f'# {key} = ""'
        yield f"{line}  # {comment}" if comment else line
    yield from (f"# Found, but of no clear kind: {_quoted(pattern)}" for pattern in unclear)
    for key in sorted(matches.unsettled):
        yield "# {} = {}  # FILL IN. {}".format(key, *UNSETTLED[key])
    yield "exclude = []  # IDs of patients to leave out."

    yield '\n[data.columns]  # Our name = your header. "" leaves a column unread.'
    yield from (f"{ours} = {_quoted(theirs)}" for ours, theirs in matches.sure.items())
    if "patient" not in {*matches.sure, *matches.rivals}:
        yield '# patient = ""  # FILL IN.'
    headers = set(map(plain, matches.sheet.header))
    for ours, rivals in matches.rivals.items():
        off = "" if plain(ours) in headers and ours != "patient" else "# "
        yield f'{off}{ours} = ""  # FILL IN: one of {", ".join(map(_quoted, rivals))}.'
    for ours, (header, _) in matches.unknown_words.items():
        yield f'{ours} = ""  # FILL IN: {_quoted(header)}, once its codes are mapped below.'
    used = {*matches.sure.values(), *(header for header, _ in matches.unknown_words.values()), ""}
    if unread := [header for header in matches.sheet.header if header not in used]:
        yield f"# Not read: {', '.join(map(_quoted, unread))}"
    for ours, (_, words) in matches.unknown_words.items():
        yield f'\n# [data.codes.{ours}]  # Your word = ours; "" is missing.'
        yield from (f'# {_quoted(word)} = ""' for word in words[:MAX_CODES])
    yield "\n[policy]\nmin_patients = 5  # No number that leaves describes a smaller group."
    yield "require_approval = true  # Each study waits for `client approve`."


def _left_to_do(matches: Matches, patterns: Mapping[str, str], unclear: list[str], has_folders: bool) -> Iterator[str]:
    if "patient" not in matches.sure:
        yield "patient: the column of IDs" + (", and then the paths of the images" if has_folders else "")
    yield from (f"{key}: {UNSETTLED[key][1]}" for key in sorted(matches.unsettled))
    for ours, rivals in matches.rivals.items():
        yield f"{ours}: choose among {', '.join(map(_quoted, rivals))}"
    for ours, (header, words) in matches.unknown_words.items():
        yield f"{ours}: {_quoted(header)} is left unread until words such as {_quoted(words[0][:40])} are mapped"
    mapped = {*matches.sure, *matches.rivals, *matches.unknown_words}
    if not any(name.startswith(("epe", "svi")) for name in mapped):
        yield "epe, svi: no column of labels was recognised; training needs one"
    if has_folders and (missing := [key for key, comment in PATHS.items() if comment and key not in patterns]):
        yield f"{', '.join(missing)}: no such files were recognised" + (
            f", but there is {unclear[0]}" if unclear else ""
        )
