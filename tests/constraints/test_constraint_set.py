import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fieldlink.constraints import Constraints, satisfaction
from tests.constraints.naive import N_SAMPLES, constraint_sets, enumerate_pairs


@given(constraint_sets(), st.lists(st.integers(-1, 2), min_size=N_SAMPLES, max_size=N_SAMPLES))
def test_satisfaction_equals_counting_pairs(constraints, labels):
    must_link, cannot_link = enumerate_pairs(constraints)
    must_link = [labels[i] == labels[j] for i, j in must_link]
    cannot_link = [labels[i] != labels[j] for i, j in cannot_link]
    result = satisfaction(labels, constraints)
    fractions = result.must_link, result.cannot_link, result.overall
    for fraction, is_satisfied in zip(
        fractions, (must_link, cannot_link, must_link + cannot_link), strict=True
    ):
        assert fraction == (pytest.approx(np.mean(is_satisfied)) if is_satisfied else None)


def test_pairs_are_deduplicated_and_a_group_inherits_its_class():
    constraints = Constraints.build(
        4, [7, -1, 3, -1], groups=[5, 5, -1, -1], must_link=[[3, 1], [1, 3], [2, 2]]
    )
    assert constraints.classes.tolist() == [3, 7]
    assert constraints.y.tolist() == [1, 1, 0, -1]
    assert constraints.must_link.tolist() == [[1, 3]]


@given(constraint_sets(), st.permutations(range(N_SAMPLES)))
def test_select_samples_keeps_the_constraints_among_them(constraints, order):
    indices = order[:5]
    selected_pairs = enumerate_pairs(constraints.select_samples(np.array(indices)))
    for before, after in zip(enumerate_pairs(constraints), selected_pairs, strict=True):
        expected = {frozenset(pair) for pair in before if set(pair) <= set(indices)}
        assert {frozenset((indices[i], indices[j])) for i, j in after} == expected


def test_newer_constraints_add_to_and_replace_older():
    old = Constraints.build(
        5, [4, 4, 6, -1, -1], groups=[0, 0, -1, -1, -1], must_link=[[0, 3], [3, 4]]
    )
    merged = old.merge_newer(Constraints.build(5, [9, -1, -1, -1, 6], cannot_link=[[4, 3]]))
    assert np.append(merged.classes, -1)[merged.y].tolist() == [9, 9, 6, -1, 6]
    assert merged.must_link.tolist() == [[0, 3]]
    assert merged.cannot_link.tolist() == [[3, 4]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [0, 1]}, "shape"),
        ({"y": ["a", "b", "c"]}, "integers"),
        ({"y": [0.5, 1, 1]}, "integers"),
        ({"y": [-2, 0, 0]}, "-1"),
        ({"y": [0, 1, 1], "groups": [0, 0, 1]}, "more than one class"),
        ({"must_link": [[0, 3]]}, "from 0 to 2"),
        ({"must_link": [0, 1]}, "shape"),
        ({"cannot_link": [[1, 1]]}, "from itself"),
    ],
)
def test_invalid_constraints_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        Constraints.build(3, **arguments)
