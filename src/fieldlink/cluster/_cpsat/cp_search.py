"""Optimisation of a partition criterion through a sequence of solver calls."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fieldlink.cluster._cpsat import cp_model
from fieldlink.cluster._cpsat.cp_model import PartitionProblem, SearchBudget, SolverResult
from fieldlink.cluster._typing import Labels
from fieldlink.constraints import Closure, Constraints, Unsatisfiable, closure
from fieldlink.constraints.colouring import Colouring
from fieldlink.constraints.constraint_set import build_star_edges

_REFINEMENT_ITERATIONS = 5
_REFINEMENT_WORK_LIMIT = 0.5


def evaluate_criterion(criterion: str, distances: NDArray, labels: Labels) -> float:
    is_together = labels[:, None] == labels
    if criterion == "diameter":
        return float(distances[is_together].max())
    if criterion == "split":
        return float(distances[~is_together].min(initial=np.inf))
    sums = (distances.astype(np.float64) ** 2 * is_together).sum(axis=1) / 2
    return float((sums / is_together.sum(axis=1) if criterion == "wcss" else sums).sum())


def optimise_partition(
    problem: PartitionProblem, criterion: str, budget: SearchBudget
) -> SolverResult:
    best = _solve_heuristically(problem, budget)
    if best.labels is None:
        best = _solve_feasibility(problem, budget)
    if best.labels is None:
        return best
    if criterion in ("diameter", "split"):
        return _bisect_criterion(problem, criterion, best.labels, budget)
    initial_labels = _refine_partition(problem, best.labels, budget)
    model = cp_model.PartitionModel(_add_split_must_links(problem))
    model.break_symmetry()
    unit = model.minimise_pair_sums(by_size=criterion == "wcss")
    result = model.solve_model(budget)
    candidates = [initial_labels] if result.labels is None else [result.labels, initial_labels]
    labels = min(candidates, key=partial(evaluate_criterion, criterion, problem.distances))
    is_optimal = result.status == "optimal"
    return SolverResult("optimal" if is_optimal else "feasible", labels, result.bound * unit)


def _bisect_criterion(
    problem: PartitionProblem, criterion: str, labels: Labels, budget: SearchBudget
) -> SolverResult:
    """Binary-search the distinct distances, sorted best first: the optimum is one of them."""
    values = np.unique(problem.distances).tolist()
    values = [np.inf, *values[::-1]] if criterion == "split" else values

    def get_rank(labels: Labels) -> int:
        return values.index(evaluate_criterion(criterion, problem.distances, labels))

    def tighten_problem(index: int) -> PartitionProblem:
        if criterion == "split":
            return replace(problem, min_split=max(problem.min_split, values[index]))
        return replace(problem, max_diameter=min(problem.max_diameter, values[index]))

    lower_bound, high = 0, get_rank(labels)  # ranks below lower_bound are infeasible
    # The heuristic runs first, so that a good partition is available if the solver times out.
    for solve in (_solve_heuristically, partial(_solve_feasibility, fraction=0.5)):
        low = lower_bound
        while low < high and not budget.is_exhausted:
            middle = (low + high) // 2
            result = solve(tighten_problem(middle), budget)
            if result.labels is not None:
                labels, high = result.labels, get_rank(result.labels)
            else:
                low = middle + 1
                lower_bound = low if result.status == "impossible" else lower_bound
    labels = _refine_partition(tighten_problem(high), labels, budget)
    is_optimal = get_rank(labels) == lower_bound
    return SolverResult("optimal" if is_optimal else "feasible", labels, values[lower_bound])


def _solve_feasibility(
    problem: PartitionProblem, budget: SearchBudget, fraction: float = 1.0
) -> SolverResult:
    try:
        model = cp_model.PartitionModel(_add_split_must_links(problem))
    except Unsatisfiable:
        return SolverResult("impossible")
    model.break_symmetry()
    return model.solve_model(budget, fraction)


def _solve_heuristically(problem: PartitionProblem, budget: SearchBudget) -> SolverResult:
    """Colour the samples by their nearest farthest-first seed. A failure is inconclusive."""
    if budget.is_exhausted:
        return SolverResult("out of time")
    seeds = [int(problem.distances.max(axis=1).argmax())]
    while len(seeds) < problem.cluster_counts[-1]:
        seeds.append(int(problem.distances[seeds].min(axis=0).argmax()))
    try:
        labels = _colour_graph(_add_split_must_links(problem), problem.distances[:, seeds] ** 2)
    except Unsatisfiable:
        return SolverResult("impossible")
    return SolverResult("out of time") if labels is None else SolverResult("feasible", labels)


def _colour_graph(
    problem: PartitionProblem, costs: NDArray, fallback: Labels | None = None
) -> Labels | None:
    """Return low-cost feasible labels, or None if a short local search finds none."""
    component = problem.closure.component
    far_pairs = component[np.argwhere(np.triu(problem.distances > problem.max_diameter))]
    if not np.diff(far_pairs).all():
        raise Unsatisfiable("Must-links join samples farther apart than max_diameter.")
    colouring = Colouring(Closure(component, np.vstack([problem.closure.cannot_link, far_pairs])))
    totals = problem.closure.sum_by_component(costs)
    if fallback is not None:
        fallback = fallback[problem.closure.representatives][colouring.components]
    colours = colouring.try_assign_colours(totals[colouring.components], fallback)
    if colours is None:
        return None
    labels = totals.argmin(axis=1)
    labels[colouring.components] = colours
    _, labels, sizes = np.unique(labels[component], return_inverse=True, return_counts=True)
    radius, min_count = problem.density or (0, 0)
    min_size, max_size = problem.size_bounds
    is_neighbour = (problem.distances <= radius) & (labels[:, None] == labels)
    is_dense = (is_neighbour.sum(axis=1) > min_count).all()
    has_valid_sizes = min_size <= sizes.min() and sizes.max() <= max_size
    return labels if is_dense and has_valid_sizes and len(sizes) in problem.cluster_counts else None


def _refine_partition(problem: PartitionProblem, labels: Labels, budget: SearchBudget) -> Labels:
    """Among the feasible partitions, search for one that is compact around its medoids."""
    problem, sample_indices = _add_split_must_links(problem), np.arange(len(labels))
    squared_distances = problem.distances.astype(np.float64) ** 2
    for _ in range(_REFINEMENT_ITERATIONS):
        labels = np.unique(labels, return_inverse=True)[1]
        members = labels[:, None] == np.arange(labels.max() + 1)
        medoids = np.where(members, squared_distances @ members, np.inf).argmin(axis=0)
        costs = squared_distances[:, medoids]
        new_labels = _colour_graph(problem, costs, labels)
        if new_labels is None and not budget.is_exhausted:
            cluster_counts = range(costs.shape[1], costs.shape[1] + 1)
            model = cp_model.PartitionModel(replace(problem, cluster_counts=cluster_counts))
            model.add_hints(labels)
            model.minimise_costs(costs)
            new_labels = model.solve_model(budget, 0.5, _REFINEMENT_WORK_LIMIT).labels
        if new_labels is None or costs[sample_indices, new_labels].sum() >= costs[members].sum():
            break
        labels = new_labels
    return labels


def _add_split_must_links(problem: PartitionProblem) -> PartitionProblem:
    """Convert ``min_split`` into must-links."""
    component = problem.closure.component
    near_pairs = np.argwhere(np.triu(problem.distances < problem.min_split, 1))
    cannot_link = problem.closure.representatives[problem.closure.cannot_link]
    constraints = Constraints.build(len(component), cannot_link=cannot_link)
    # Bypass Constraints.build: the pairs are already distinct, and too many to sort at every step.
    must_link = np.vstack([near_pairs, build_star_edges(component)])
    return replace(problem, closure=closure(replace(constraints, must_link=must_link)))
