"""The masks themselves, and the rules that a site holds the coordinator to."""

import math
import uuid

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given, settings
from hypothesis import strategies as st

from client.masker import Masker
from common.errors import UserError
from common.keys import SiteKeys
from common.protocol.encoding import Encoded, OutOfRange, Summand, decode, encode
from common.protocol.masking import apply_masks
from common.protocol.messages import Item, Refused, Request, Roster
from common.protocol.study import Study
from common.storage import digest
from common.tasks.organ.questions import SumLandmarks, Train

NAMES = [f"s{number}" for number in range(20)]
MAGNITUDES = st.floats(1e-6, 1e6) | st.floats(-1e6, -1e-6)


def train(number=1):
    return Train(landmarks=(), round=number, learning_rate=0, statistics=1, parameters=8)


class Consortium:
    def __init__(self, folder, keys, count, quorum=None):
        self.folder, self.keys, self.sites = folder, keys, NAMES[:count]
        study = Study(name="s", train_sites=self.sites, quorum=quorum, task=[{"kind": "epe"}])
        self.request = Request(run="0" * 32, study=study, action="ask", keys={s: keys[s].public for s in self.sites})

    def masker(self, site):
        """A new one each time, as after a restart."""
        (self.folder / site).mkdir(exist_ok=True)
        return Masker(site, self.keys[site], self.folder / site)

    def attempt(self, question, sites=None):
        roster = Roster(sites=sites or self.sites, patients=100, nonce=uuid.uuid4().hex)
        return Item(plugin="epe", question=type(question).__name__, fields=question.model_dump(), roster=roster)

    def reply(self, site, item, question, summand):
        term, masker = encode(summand, 1 / len(self.sites)), self.masker(site)
        receipt = masker.mask(self.request, item, question, term).receipt
        masker.require_first_use(self.request, item, digest(term.statistics, term.update))
        masker.save()
        return term, receipt

    def seed(self, site, item, question, receipts):
        masker = self.masker(site)
        seed = masker.unmask(self.request, item.model_copy(update={"receipts": receipts}), question).seed
        masker.save()
        return seed


@pytest.fixture(scope="module")
def consortium(tmp_path_factory):
    keys = {name: SiteKeys.at(tmp_path_factory.mktemp("keys") / name) for name in NAMES}
    return lambda count, quorum=None: Consortium(tmp_path_factory.mktemp("sites"), keys, count, quorum)


def total(terms):
    terms = list(terms)
    found = Encoded(np.zeros_like(terms[0].statistics), np.zeros_like(terms[0].update))
    for term in terms:
        found.add(term)
    return found


def same(one, other):
    return np.array_equal(one.statistics, other.statistics) and np.array_equal(one.update, other.update)


def term_of(value):
    return Summand(np.array([value]), np.full(8, value % 1, np.float32))


@settings(max_examples=25)
@given(st.lists(MAGNITUDES, min_size=3, max_size=20))
def test_a_masked_total_is_the_plain_total_and_no_term_shows(consortium, values):
    sites, question = consortium(len(values)), SumLandmarks()
    item = sites.attempt(question)
    masked = [sites.reply(site, item, question, term_of(v))[0] for site, v in zip(sites.sites, values, strict=True)]
    plain = [encode(term_of(value), 1 / len(values)) for value in values]
    assert same(total(masked), total(plain))
    assert decode(total(masked))[0][0] == pytest.approx(math.fsum(values), rel=1e-15, abs=1e-14)
    for some in range(1, len(values)):
        assert (total(masked[:some]).statistics != total(plain[:some]).statistics).all()
        with pytest.raises(UserError, match="did not cancel"):
            decode(total(masked[:some]))


def test_twelve_sites_from_a_millionth_to_a_million_and_an_error_beyond_the_range(consortium):
    sites, question, values = consortium(12), SumLandmarks(), np.geomspace(1e-6, 1e6, 12)
    item = sites.attempt(question)
    terms = [sites.reply(site, item, question, Summand(np.diag(values)[i]))[0] for i, site in enumerate(sites.sites)]
    assert decode(total(terms))[0] == pytest.approx(values, rel=1e-9, abs=0)
    with pytest.raises(OutOfRange):
        Summand(np.array([2.0**53]))


def test_a_mask_is_one_unbroken_aes_stream():
    term, seed = Encoded(np.zeros((2, 5), np.int64), np.zeros(100_001, np.int32)), bytes(range(32))
    apply_masks(term, [(seed, 1)])
    stream = Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor().update(bytes(80 + 400_004))
    assert term.statistics.tobytes() + term.update.tobytes() == stream


@settings(max_examples=15)
@given(st.lists(MAGNITUDES, min_size=4, max_size=8), st.data())
def test_a_late_reply_cannot_be_unmasked(consortium, values, data):
    sites, question = consortium(len(values), quorum=3), train()
    terms = dict(zip(sites.sites, map(term_of, values), strict=True))
    slow = data.draw(st.sampled_from(sites.sites))
    others = [site for site in sites.sites if site != slow]
    first, second = sites.attempt(question), sites.attempt(question, others)
    early = {site: sites.reply(site, first, question, terms[site]) for site in others}
    receipts = {site: receipt for site, (_, receipt) in early.items()}
    for forged in ({}, {slow: receipts[others[0]]}):
        with pytest.raises(Refused):
            sites.seed(others[0], first, question, receipts | forged)

    redone = {site: sites.reply(site, second, question, terms[site]) for site in others}
    seeds = [sites.seed(site, second, question, {s: r for s, (_, r) in redone.items()}) for site in others]
    opened = total(term for term, _ in redone.values())
    apply_masks(opened, [(bytes.fromhex(seed), -1) for seed in seeds])
    assert same(opened, total(encode(terms[site], 1 / len(values)) for site in others))

    late, receipts[slow] = sites.reply(slow, first, question, terms[slow])
    assert [sites.seed(site, first, question, receipts) for site in others] == [None] * len(others)
    # With all that the coordinator can get, the two totals still do not differ by the slow site's term.
    whole = total([late, *(term for term, _ in early.values())])
    apply_masks(whole, [(bytes.fromhex(sites.seed(slow, first, question, receipts)), -1)])
    for guess in ([], seeds):
        apply_masks(whole, [(bytes.fromhex(seed), -1) for seed in guess])
        assert (whole.statistics - opened.statistics != encode(terms[slow], 1).statistics).all()


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 3), st.booleans(), st.integers(0, 1)), min_size=2, max_size=8))
def test_no_mask_covers_two_different_terms_across_retries_and_restarts(consortium, script):
    sites, attempts, covered = consortium(3), {}, {}
    for number, redelivered, value in script:
        if not (redelivered and number in attempts):
            attempts[number] = sites.attempt(train(number))
        item = attempts[number]
        earlier = covered.get(item.roster.nonce)
        if earlier and earlier[1] != value:
            with pytest.raises(Refused):
                sites.reply("s0", item, train(number), term_of(value))
        else:
            term, _ = sites.reply("s0", item, train(number), term_of(value))
            covered[item.roster.nonce] = (term.statistics - encode(term_of(value), 1).statistics).tobytes(), value
    assert len({mask for mask, _ in covered.values()}) == len(covered)


def test_a_site_refuses_a_roster_that_would_not_hide_it(consortium):
    sites, question = consortium(5), SumLandmarks()
    for roster in (["s0", "s1"], ["s0", "s1", "s1"], ["s1", "s2", "s3"], ["s0", "s1", "s9"]):
        with pytest.raises(Refused):
            sites.reply("s0", sites.attempt(question, roster), question, term_of(1))
    sites.reply("s0", sites.attempt(question), question, term_of(1))
    with pytest.raises(Refused):  # A statistic keeps one roster for the run.
        sites.reply("s0", sites.attempt(question, sites.sites[:4]), question, term_of(1))
