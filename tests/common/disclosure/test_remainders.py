import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from common.disclosure.patterns import Overlap, Patterns
from common.disclosure.remainders import Combinations
from common.protocol.rows import Factor
from common.protocol.selection import Partition, Selection
from tests.disclosure import smallest_remainder


def partitions(count, *factors):
    return [Partition(selection=Selection(plugin=f"p{n}", sites=(), splits=()), factors=factors) for n in range(count)]


def combinations_of(sets):
    names = partitions(len(sets))
    return names, Combinations(Patterns(np.ones(sets.shape[1], int), dict(zip(names, sets, strict=True))), [])


@given(st.integers(0, 10**6), st.integers(2, 5))
def test_no_few_patients_are_left_among_the_sets_that_stand(seed, least):
    random, standing = np.random.default_rng(seed), []
    groups = random.integers(6, size=30)
    sets = (random.random((8, 6)) < 0.5)[:, groups] ^ (random.random((8, 30)) < 0.04)
    names, family = combinations_of(sets * 1)
    for name, members in zip(names, sets, strict=True):
        if family.stay_large(name, least) and members.any():
            family.add(name)
            standing.append(set(np.flatnonzero(members)))
    assert not standing or smallest_remainder(standing, least) is None


def test_sets_that_overlap_in_a_few_patients_stand_if_nothing_isolates_those():
    patients = np.arange(30)
    names, family = combinations_of(
        np.array([patients < 30, patients < 10, (patients >= 8) & (patients < 25), patients > 11]) * 1
    )
    for name in names[:3]:
        assert family.stay_large(name, 5)
        family.add(name)
    assert not family.stay_large(names[3], 5)


@given(st.integers(0, 10**6), st.integers(1, 40))
def test_the_sum_of_the_sites_tables_gives_back_every_pattern(seed, count):
    cells, tables = (
        np.random.default_rng(seed).integers(7, size=(count, 90)),
        partitions(count, Factor.of("grade_group")),
    )
    overlap = Overlap(places=tuple(range(count)), buckets=100)
    found = overlap.read(tables, sum(overlap.count(tables, part) for part in np.split(cells, [0, 20, 21], axis=1)))
    patterns = np.repeat(list(found.cells.values()), found.patients, axis=1)
    assert sorted(patterns.T.tolist()) == sorted(cells.T.tolist())


def test_too_few_buckets_give_nothing_rather_than_wrong_counts():
    cells, sets = np.random.default_rng(0).integers(2, size=(12, 500)), partitions(12)
    overlap = Overlap(places=tuple(range(12)), buckets=20)
    assert overlap.read(sets, overlap.count(sets, cells)) is None
