"""The site's patients: its table, less those whom the config excludes."""

from dataclasses import replace

from client.config import SiteConfig
from common.clinical.table import Table, matcher, read_table
from common.console import say
from common.errors import UserError


def read_patients(config: SiteConfig, warn: bool = True) -> Table:
    """With `warn`, it says so if any cell cannot be read."""
    data = config.data
    table = read_table(data.table, data, data.psa_history)
    match = matcher([*(patient.id for patient in table.patients), *table.left_out])
    for key, named in (("exclude", data.exclude), ("t2_series", data.t2_series), ("adc_series", data.adc_series)):
        # A slip of the pen must not leave in a patient who has withdrawn consent.
        if unknown := [identifier for identifier in named if match(identifier) is None]:
            raise UserError(
                f"{key} in the config names {unknown[0]!r}, who is not in {data.table}; correct or remove it."
            )
    if warn and table.unreadable:
        others = f" client check lists {len(table.unreadable) - 1} more." if table.unreadable[1:] else ""
        say(f"{config.name}: {table.unreadable[0]}.{others}")
    excluded = {str(match(identifier)): "the config excludes it" for identifier in data.exclude}
    kept = tuple(patient for patient in table.patients if patient.id not in excluded)
    return replace(table, patients=kept, left_out={**table.left_out, **excluded})
