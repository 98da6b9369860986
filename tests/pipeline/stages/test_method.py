from typing import get_args

import pytest

from fieldlink import cluster
from fieldlink.pipeline.stages.method import METHODS
from fieldlink.settings import MethodName


def test_methods_table_matches_method_names_and_estimators():
    assert tuple(METHODS) == get_args(MethodName)
    expected = {name.lower(): getattr(cluster, name) for name in cluster.__all__}
    assert {name: spec.estimator for name, spec in METHODS.items()} == expected


@pytest.mark.parametrize("name", METHODS)
def test_method_spec_matches_estimator_parameters(name):
    spec = METHODS[name]
    parameters = spec.make_estimator(3, **spec.parameters).get_params()
    assert parameters.get("n_clusters") == (3 if spec.get_cluster_count else None)
    assert ("time_limit" in parameters) == ("time_limit" in spec.parameters)


def test_unknown_estimator_parameter_raises():
    with pytest.raises(TypeError, match="time_limit"):
        METHODS["kmeans"].make_estimator(3, time_limit=1)
