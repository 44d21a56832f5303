"""Which of a site's patients the models learnt from, by the site's own records."""

from collections.abc import Collection, Iterable, Sequence

from client.config import SiteConfig
from common.clinical.patient import Patient
from common.clinical.table import matcher
from common.tasks.lineage import Lineage
from common.tasks.training_record import recorded_patients


def in_sample(config: SiteConfig, lineages: Iterable[Lineage], patients: Sequence[Patient]) -> dict[str, bool | None]:
    """By ID, whether any of these models learnt from the patient, in any of its generations.

    It is None where that cannot be ruled out, since the site took part in a training of which it has no record.
    """
    recorded: set[str] = set()
    complete = True
    for generation in (generation for lineage in lineages for generation in lineage.generations):
        found = recorded_patients(config.state, generation.model) if generation.model else None
        if found is not None:
            recorded |= found
        elif config.name in generation.sites:
            complete = False
    seen = _with_all_their_exams(recorded, patients)
    otherwise = False if complete else None
    return {patient.id: True if patient.id in seen else otherwise for patient in patients}


def _with_all_their_exams(recorded: Collection[str], patients: Sequence[Patient]) -> set[str]:
    """The table's IDs for these patients, those of their repeat exams included."""
    first_row = {patient.id: patient.repeat_of or patient.id for patient in patients}
    # A first row may have been taken out of the table since, and a spreadsheet may have dropped leading zeros.
    spelt_now = matcher([*first_row, *first_row.values()])
    seen = {first_row.get(name, name) for name in map(spelt_now, recorded) if name}
    return {name for name, first in first_row.items() if first in seen}
