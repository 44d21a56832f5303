import importlib.util

import numpy as np
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import MinMaxScaler

from common.explain.features import cluster, embeddings

RANDOM = np.random.default_rng(0)
LABELS = np.arange(60) % 3 == 0
FEATURES = RANDOM.normal(LABELS[:, None] * RANDOM.normal(size=40), 0.3) * RANDOM.lognormal(size=40)
LEARNT = np.arange(60) < 40


def test_clusters_are_wards_on_the_training_patients_and_others_join_the_nearer():
    found, scaler = cluster(FEATURES, LEARNT), MinMaxScaler().fit(FEATURES[LEARNT])
    expected = AgglomerativeClustering(2).fit_predict(scaler.transform(FEATURES[LEARNT]))
    assert np.allclose(found.scaled, scaler.transform(FEATURES))
    assert adjusted_rand_score(expected, found.assigned[LEARNT]) == 1
    assert adjusted_rand_score(LABELS, found.assigned) == 1


def test_each_embedding_is_drawn_or_names_the_extra():
    for name, picture, why in embeddings(cluster(FEATURES, LEARNT).scaled, LABELS, LEARNT):
        installed = name == "PCA" or importlib.util.find_spec(name.lower())
        assert picture.startswith("iVBOR") if installed else "prostafed[embeddings]" in why
