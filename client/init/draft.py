"""Write the commented config, and say what is left to fill in."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import typer

from client.index import Index
from client.init.config_text import PATHS, config_text
from client.init.folders import Folder
from client.init.identity import settle_identity
from client.init.mapping import map_columns
from client.init.paths import from_config, settle_paths
from client.init.questions import Ask, Draft, Key, ask_nobody, quoted
from client.init.survey import survey_table
from common.clinical import cells
from common.console import say
from common.errors import UserError
from common.settings import require_site_name
from common.storage import make_private, write_text

Folders = Path | Sequence[Path] | None


def write_config(path: Path, table: Path, images: Folders, masks: Folders, ask: Ask = ask_nobody) -> None:
    """What `ask` does not answer is marked FILL IN."""
    name = path.stem
    require_site_name(name)
    if path.exists():
        raise UserError(f"{path} exists already; edit it, or delete it to start again.")
    draft = Draft(ask)
    columns = survey_table(table, draft)
    make_private(state := path.parent / "state" / name)
    index = Index(state / "cache")
    folders = [Folder.survey(folder, False, index, name) for folder in _each(images)]
    folders += [Folder.survey(folder, True, index, name) for folder in _each(masks)]

    ids = settle_identity(columns, {found for folder in folders for found in folder.possible_ids()}, draft)
    map_columns(columns, draft)
    if folders and ids:
        settle_paths(folders, {cells.whole(cell) for cell in ids.filled}, path, draft)
    elif folders:
        draft.remarks.append("Images are found by their patients' IDs, so their paths are left to fill in.")
    unread = [column.header for column in columns if column.header not in draft.section("data.columns").values()]
    write_text(path, config_text(name, from_config(table, path), draft, unread))

    typer.echo(path)
    say("\n".join(_summary(draft, path, bool(folders and ids))))
    say(f"Next: client check --site {name if path.parent == Path('site_configs') else path}")


def _each(folders: Folders) -> Sequence[Path]:
    return [folders] if isinstance(folders, Path) else list(dict.fromkeys(folders or ()))


def _summary(draft: Draft, path: Path, has_images: bool) -> Iterator[str]:
    mapped = {name: str(header) for name, header in draft.section("data.columns").items() if header}
    yield f"Matched {len(mapped)} columns: " + ", ".join(f"{name} = {quoted(mapped[name])}" for name in mapped)
    yield from (f"Found {key} = {quoted(str(found))}" for key, found in draft.section("data").items() if key in PATHS)
    yield from draft.remarks
    known = {key for key, value in draft.settings.items() if value} | draft.open_keys
    if not any(key.name.startswith(("epe", "svi", "pathological_t")) for key in known):
        yield "No column of EPE or SVI was recognised; the epe and svi tasks need one."
    lacking = [key for key, comment in PATHS.items() if comment and Key.data(key) not in known]
    if has_images and lacking:
        yield f"No files were recognised for {', '.join(lacking)}."
    if draft.open_questions:
        yield f"Left to fill in, in {path}:"
    for question in draft.open_questions:
        keys = dict.fromkeys(
            key.section.removeprefix("data.") if "codes" in key.section else key.name
            for option in question.options
            for key in option.settings
        )
        yield f"  - {question.text} ({', '.join(keys)})"
        yield from (f"      {line}" for line in question.samples)
