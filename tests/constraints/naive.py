"""Naive enumeration of constraints, and a Hypothesis strategy for small constraint sets."""

from itertools import combinations

import numpy as np
from hypothesis import strategies as st

from fieldlink.constraints import Constraints

N_SAMPLES = 7
_PAIRS = st.lists(st.sampled_from(list(combinations(range(N_SAMPLES), 2))), max_size=6)


@st.composite
def constraint_sets(draw):
    groups = np.array(
        draw(st.lists(st.integers(-3, 2), min_size=N_SAMPLES, max_size=N_SAMPLES))
    ).clip(-1)
    group_class = np.array([*draw(st.lists(st.integers(-1, 1), min_size=3, max_size=3)), -1])
    return Constraints.build(
        N_SAMPLES,
        group_class[groups],
        groups=groups,
        must_link=draw(_PAIRS),
        cannot_link=draw(_PAIRS),
    )


def enumerate_pairs(constraints):
    y, groups = constraints.y, constraints.groups
    must_link, cannot_link = (
        list(map(tuple, p)) for p in (constraints.must_link, constraints.cannot_link)
    )
    for i, j in combinations(range(len(y)), 2):
        if y[i] == y[j] >= 0 or groups[i] == groups[j] >= 0:
            must_link.append((i, j))
        elif min(y[i], y[j]) >= 0:
            cannot_link.append((i, j))
    return must_link, cannot_link


def compute_reachability(must_link, n_samples):
    adjacency = np.eye(n_samples, dtype=int)
    for i, j in must_link:
        adjacency[i, j] = adjacency[j, i] = 1
    return np.linalg.matrix_power(adjacency, n_samples) > 0
