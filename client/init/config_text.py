"""A draft as commented TOML. An open question is a line to uncomment or to fill in."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from client.init.questions import Draft, Key, Question, Value, quoted

PATHS = {
    "t2": "  # The axial T2 is picked from each exam's headers.",
    "adc": "",
    "prostate_mask": "  # The epe task needs it.",
    "seminal_vesicle_mask": "  # The svi task needs it.",
    "lesion_mask": "",
}
SECTIONS = {
    "data.columns": 'Our name = your header. "" leaves a column unread.',
    "data.constants": "What holds for every patient.",
}
CODES = 'Your word = ours; "" is missing.'


def config_text(name: str, table: str, draft: Draft, unread: Sequence[str]) -> str:
    """`unread` are the headers that are not mapped."""
    lines = [
        "# Paths are relative to this file, and {patient} stands for a patient's ID. See docs/sites.md.",
        f"name = {quoted(name)}  # As in the coordinator's invite. It enters the split, so keep it fixed.",
        "",
        "[data]",
        f"table = {quoted(table)}",
        *_paths(draft),
        *_entries("data", draft),
        "exclude = []  # IDs of patients to leave out.",
    ]
    sections = {"data.columns", *(key.section for key in (*draft.settings, *draft.open_keys))} - {"data"}
    for section in sorted(sections, key=lambda section: (section not in SECTIONS, section)):
        lines += ["", f"[{section}]  # {SECTIONS.get(section, CODES)}", *_entries(section, draft)]
        if section == "data.columns" and unread:
            lines.append(f"# Not read: {', '.join(map(quoted, unread))}")
    lines += [
        "",
        "[policy]",
        "min_patients = 5  # No number that leaves describes a smaller group.",
        "require_approval = true  # Each study waits for `client approve`.",
    ]
    return "\n".join(lines) + "\n"


def _paths(draft: Draft) -> Iterator[str]:
    for name, comment in PATHS.items():
        key = Key.data(name)
        if key in draft.settings:
            yield _assignment(key, draft.settings[key]) + comment
        elif key not in draft.open_keys:
            yield f'# {name} = ""{comment}'


def _entries(section: str, draft: Draft) -> Iterator[str]:
    open_keys = draft.open_keys
    for key, value in draft.settings.items():
        is_path = section == "data" and key.name in PATHS
        if key.section == section and not is_path and not (key in open_keys and value == ""):
            yield _assignment(key, value)
    written: set[Key] = set()
    for question in draft.open_questions:
        if choices := _choices(question, section):
            yield f"# FILL IN. {question.text}"
        for key, labels in choices.items():
            first, *others = labels
            if draft.settings.get(key) == "" and key not in written:  # Were it a comment, the column would be read.
                yield f"{_assignment(key, '')}  # Make it {_alternatives(labels, [first, *others])}."
            else:
                comment = [labels[first]] if _needs_label(first, labels) else []
                comment += [f"or {_alternatives(labels, others)}"] if others else []
                yield f"# {_assignment(key, first)}" + (f"  # {'; '.join(comment)}" if comment else "")
            written.add(key)


def _choices(question: Question, section: str) -> dict[Key, dict[Value, str]]:
    """For each of its keys in this section, the values that it may take, with their labels."""
    choices: dict[Key, dict[Value, str]] = defaultdict(dict)
    for option in question.options:
        for key, value in option.settings.items():
            if key.section == section:
                choices[key].setdefault(value, option.label)
    return choices


def _alternatives(labels: dict[Value, str], values: Sequence[Value]) -> str:
    return " or ".join(
        _toml(value) + (f" ({labels[value]})" if _needs_label(value, labels) else "") for value in values
    )


def _needs_label(value: Value, labels: dict[Value, str]) -> bool:
    return labels[value] not in (value, _toml(value))


def _assignment(key: Key, value: Value) -> str:
    return f"{key.name if re.fullmatch('[a-z][a-z0-9_]*', key.name) else quoted(key.name)} = {_toml(value)}"


def _toml(value: Value) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(quoted, value))}]"
    return quoted(value) if isinstance(value, str) else str(value).lower()
