"""The biopsy risk model of the Prostate Biopsy Collaborative Group (Ankerst et al. 2018,
doi 10.1016/j.eururo.2018.05.003), with its published coefficients."""

import math
from typing import NamedTuple

from common.clinical.patient import Patient

AGES, PSAS = (40, 90), (2, 50)  # where it is valid
# By whether an earlier biopsy, the rectal exam and the family history are known: the coefficients for grade group 1
# and for higher ones. They are of the intercept, log2 PSA, age, African ancestry, and of those three if known.
COEFFICIENTS: dict[tuple[bool, ...], tuple[tuple[float, ...], ...]] = {
    (True, True, True): (
        (-2.44052108, 0.13617244, 0.01780617, 0.78721039, -0.83613721, 0.04612721, 0.33233636),
        (-6.36851856, 0.79996510, 0.05566536, 0.61596975, -1.27437249, 0.85780143, 0.61003848),
    ),
    (True, True, False): (
        (-2.29687989, 0.13785591, 0.01758914, 0.63876791, -0.86200471, 0.07193350),
        (-6.06621401, 0.76053930, 0.05509847, 0.51701373, -1.38390751, 0.83442202),
    ),
    (True, False, True): (
        (-2.64840984, 0.13125283, 0.02044166, 0.81792881, -0.98610357, 0.31447017),
        (-6.70538152, 0.77635003, 0.06542705, 0.52401464, -1.43681965, 0.55443478),
    ),
    (False, True, True): (
        (-2.16147411, 0.07409519, 0.01322988, 0.76131045, 0.05397516, 0.29246219),
        (-5.99897055, 0.70727793, 0.04992968, 0.56485952, 0.89154384, 0.56910873),
    ),
    (True, False, False): (
        (-2.49050385, 0.12961272, 0.02020429, 0.67674970, -0.97275826),
        (-6.41089002, 0.74110558, 0.06476911, 0.42814591, -1.50274350),
    ),
    (False, True, False): (
        (-2.01851079, 0.06745424, 0.01263369, 0.63938472, 0.08562844),
        (-5.68203352, 0.65059244, 0.04883786, 0.49214793, 0.87421554),
    ),
    (False, False, True): (
        (-2.39161580, 0.06129651, 0.01600515, 0.81132928, 0.27501639),
        (-6.42320154, 0.67779036, 0.06092178, 0.50429130, 0.50805684),
    ),
    (False, False, False): (
        (-2.23794923, 0.05343098, 0.01553627, 0.69593716),
        (-6.13292904, 0.62979529, 0.06002002, 0.43816016),
    ),
}


class BiopsyRisk(NamedTuple):
    no_cancer: float
    grade_group_1: float
    significant: float


def pbcg(patient: Patient) -> BiopsyRisk | None:
    age, psa = patient.age, patient.psa
    if age is None or psa is None or patient.race is None:
        return None
    if not (AGES[0] <= age <= AGES[1] and PSAS[0] <= psa <= PSAS[1]):
        return None
    optional = (patient.prior_negative_biopsy, patient.abnormal_dre, patient.family_history)
    values = (1, math.log2(psa), age, patient.race == "black", *(value for value in optional if value is not None))
    low, high = (
        math.exp(sum(value * weight for value, weight in zip(values, weights, strict=True)))
        for weights in COEFFICIENTS[tuple(value is not None for value in optional)]
    )
    return BiopsyRisk(*(odds / (1 + low + high) for odds in (1, low, high)))
