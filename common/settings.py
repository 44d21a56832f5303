"""TOML files as frozen, typed settings, with errors that say what to change."""

import difflib
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from common.errors import UserError

MAX_BYTES = 1_000_000


def _plain_name(name: str) -> str:
    if not (name.isascii() and name[:1].isalnum() and name.replace("_", "").replace("-", "").isalnum()):
        raise ValueError(f"{name!r} must start with a letter or digit and hold only those, '-' and '_'")
    return name


def _plain_parts(name: str) -> str:
    return ".".join(map(_plain_name, name.split(".")))


# Names become folders, CSV cells and figure labels.
Name = Annotated[str, Field(max_length=64), AfterValidator(_plain_name)]
Variable = Annotated[str, Field(max_length=100), AfterValidator(_plain_parts)]
Count = Annotated[StrictInt, Field(ge=1)]


def require_site_name(name: str) -> None:
    """For a name that is typed on a command line."""
    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError:
        raise UserError(f"{name!r} cannot be a site's name; use up to 64 letters, digits, '-' and '_'.") from None


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Settings(Frozen):
    """A table of a file that people write."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if isinstance(table, dict):
            require_known("key", table, cls.model_fields)
        return table


def require_known(what: str, words: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    problems = []
    for word in words:
        if word not in known:
            nearest = difflib.get_close_matches(word.lower(), known, 1)
            advice = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"
            problems.append(f"unknown {what} {word!r}; {advice}")
    if problems:
        raise ValueError(" / ".join(problems))


Model = TypeVar("Model", bound=Settings)


def read_settings(path: Path, model: type[Model]) -> Model:
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES:,} bytes, too large for a settings file.")
    try:
        return model.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")), context=path.parent)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(
            f'{path} is not valid TOML: {error}. Use plain spaces and straight "quotes", and write paths with /.'
        ) from None
    except ValidationError as error:
        raise UserError("\n  ".join([f"{path} needs fixing:", *map(_in_words, error.errors())])) from None


def _in_words(error: Any) -> str:
    place = "".join(f" {part + 1}" if isinstance(part, int) else f".{part}" for part in error["loc"]).lstrip(".")
    if error["type"] == "value_error":
        problem = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        problem = "is required"
    else:
        problem = (
            f"{error['msg'].replace('Input should', 'should').replace('tuple', 'list')} (found {error['input']!r})"
        )
    return f"{place}: {problem}" if place else problem
