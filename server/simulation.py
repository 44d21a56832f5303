"""`server simulate`: a study's sites and its coordinator in one process."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from client.central import answer_centrally
from client.config import SiteConfig, read_config
from client.patients import read_patients
from client.site import Site
from common.clinical.table import Table
from common.errors import UserError
from common.keys import SiteKeys
from common.locks import holding
from common.protocol.study import Study
from common.settings import read_settings
from server.courier import Courier, Lookout
from server.driver import Driver
from server.log_heads import LogHeads
from server.messenger import Messenger
from server.progress import Progress
from server.run_store import open_run


def simulate(study_file: Path, sites_folder: Path, out: Path | None) -> Path:
    """Run or resume the study, and return its folder."""
    study = read_settings(study_file, Study)
    sites = _read_sites(study, sites_folder)
    folder = out or Path("runs", study.name)

    from common.flower.exchange import Exchange
    from common.flower.local_grid import LocalGrid
    from common.flower.site_app import site_app

    with ExitStack() as stack:
        store = stack.enter_context(open_run(folder, study))
        apps, public_keys, training = {}, {}, []
        for config, table in sites:
            stack.enter_context(holding(config.state, private=True))
            keys = SiteKeys.at(config.state / "keys" / "simulation.json")
            site = Site(config, keys, consent=lambda request: None, on_error=_show_in_full, table=table, simulated=True)
            apps[config.name], public_keys[config.name] = site_app(config.name, keys, site.handle), keys.public
            training += [site] * (config.name in study.train_sites)
        courier = Courier(Exchange(LocalGrid(apps, public_keys)), Lookout(), study.deadline_seconds)
        messenger = Messenger(store.study, store, courier, LogHeads(folder / "log_heads.json"))
        Driver(messenger, study_file.parent, Progress(sites_take_turns=True), partial(answer_centrally, training)).run()
    return folder


def _show_in_full(error: Exception) -> None:
    """Whoever simulates is the admin of every site."""
    raise error


def _read_sites(study: Study, folder: Path) -> list[tuple[SiteConfig, Table]]:
    """Every site's config and table, or else all that is wrong with the configs and tables, before any slow work."""
    sites: list[tuple[SiteConfig, Table]] = []
    problems = []
    for site in study.sites:
        path = folder / f"{site}.toml"
        try:
            config = read_config(path)
            if config.name != site:
                raise UserError(f'{path} has name = "{config.name}", but the study calls that site "{site}".')
            if twin := next((c for c, _ in sites if c.state.resolve() == config.state.resolve()), None):
                raise UserError(f"{twin.name} and {site} share the state folder {config.state}; give each its own.")
            sites.append((config, read_patients(config)))
        except UserError as error:
            problems.append(str(error))
    if problems:
        raise UserError("\n".join(problems))
    return sites
