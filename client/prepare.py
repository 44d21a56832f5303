"""`client prepare`: fill the cache ahead of a study."""

from pathlib import Path

from client.cohort import build_cohorts, locate_for
from client.config import SiteConfig
from client.listing import list_cohorts, required_of
from client.patients import read_patients
from common.errors import UserError
from common.imaging.sources import config_key
from common.locks import holding
from common.protocol.registry import default_needs
from common.protocol.study import Study
from common.settings import read_settings


def prepare(config: SiteConfig, study_file: Path | None) -> None:
    """Prepare for a study, or else for every task that the site has masks for, with its default settings."""
    study = read_settings(study_file, Study) if study_file else None
    if study:
        needs = {key: plugin.needs() for key, plugin in study.plugins.items()}
    else:
        needs = {
            k: n
            for k, n in default_needs().items()
            if n.recipe and getattr(config.data, config_key(n.recipe.images[0]))
        }
        if not needs:
            raise UserError(f"{config.name} has nothing to prepare; set t2 and a mask in the config's [data].")
    table = read_patients(config)
    with holding(config.state, private=True):
        list_cohorts(
            config,
            build_cohorts(config, table, locate_for(config, table, needs.values(), study), needs, study),
            required=required_of(study, deferred=False) if study else None,
        )
