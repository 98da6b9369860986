"""A partition under hard constraints, as a model for OR-Tools' CP-SAT solver."""

from dataclasses import dataclass
from itertools import combinations
from time import monotonic
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldlink.cluster._typing import Labels
from fieldlink.constraints import Closure
from fieldlink.constraints.constraint_set import build_pair_graph
from fieldlink.errors import InputError

try:
    from ortools.sat.python import cp_model
except ImportError as error:
    raise InputError("CPClustering needs OR-Tools. Run: pip install 'fieldlink[cp]'") from error


type SolverStatus = Literal["optimal", "feasible", "impossible", "out of time"]

_STATUS_NAMES: dict[Any, SolverStatus] = {
    cp_model.OPTIMAL: "optimal",
    cp_model.FEASIBLE: "feasible",
    cp_model.INFEASIBLE: "impossible",
    cp_model.UNKNOWN: "out of time",
}
_MAX_INTEGER_COST = 10**6  # the solver takes integers, so the largest cost is scaled to this


class SolverResult(NamedTuple):
    """The sample labels, if a solution was found, and a bound on the objective."""

    status: SolverStatus
    labels: Labels | None = None
    bound: float = 0.0


class SearchBudget:
    """The remaining wall time and deterministic solver work of a search."""

    def __init__(self, time_limit: float | None, work_limit: float | None) -> None:
        self.deadline = monotonic() + (np.inf if time_limit is None else time_limit)
        self.remaining_work = np.inf if work_limit is None else work_limit

    @property
    def is_exhausted(self) -> bool:
        return self.remaining_work <= 0 or monotonic() >= self.deadline


@dataclass(frozen=True, eq=False)
class PartitionProblem:
    """The constraints on a partition. ``max_diameter`` and ``min_split`` bound ``distances``."""

    distances: NDArray[np.float32]
    closure: Closure
    cluster_counts: range
    size_bounds: tuple[int, int]
    max_diameter: float
    min_split: float
    density: tuple[float, int] | None


class PartitionModel:
    """A CP-SAT model with one Boolean for each must-link component and cluster."""

    def __init__(self, problem: PartitionProblem) -> None:
        self.problem, self.model = problem, cp_model.CpModel()
        self.component, n_components = problem.closure.component, len(problem.closure)
        n_columns = problem.cluster_counts[-1]
        self.assignments = np.array([self._create_booleans(n_columns) for _ in range(n_components)])
        for row in self.assignments:
            self.model.add_exactly_one(row)

        sizes = np.bincount(self.component)
        self.cluster_sizes = [_build_weighted_sum(col, sizes) for col in self.assignments.T]
        is_used = self._create_booleans(n_columns)
        for size, used in zip(self.cluster_sizes, is_used, strict=True):
            self.model.add_linear_constraint(size, *problem.size_bounds).only_enforce_if(used)
            self.model.add(size == 0).only_enforce_if(~used)
        self.model.add(sum(is_used) >= problem.cluster_counts[0])

        is_too_far = self._sum_between_components(problem.distances > problem.max_diameter) > 0
        is_cannot_link = build_pair_graph(problem.closure.cannot_link, n_components).toarray() > 0
        self.cannot_link_mask = is_too_far | is_cannot_link
        negated = ~self.assignments
        for row, mask in zip(self.assignments, np.triu(self.cannot_link_mask), strict=True):
            if mask.any():
                for member, excluded in zip(row, negated[mask].T, strict=True):
                    self.model.add_bool_and(excluded.tolist()).only_enforce_if(member)
        if problem.density:
            self._require_density(*problem.density)

    def break_symmetry(self) -> None:
        """Assign the components of a cannot-link clique to the first clusters, in order."""
        candidates = np.arange(len(self.cannot_link_mask))
        for column in self.assignments.T:
            if len(candidates):
                degrees = self.cannot_link_mask[np.ix_(candidates, candidates)].sum(axis=1)
                selected = candidates[degrees.argmax()]
                self.model.add(column[selected] == 1)
                candidates = candidates[self.cannot_link_mask[selected, candidates]]

    def add_hints(self, labels: NDArray[np.intp]) -> None:
        component_labels = labels[self.problem.closure.representatives]
        for (row, cluster), member in np.ndenumerate(self.assignments):
            self.model.add_hint(member, bool(component_labels[row] == cluster))

    def minimise_costs(self, costs: NDArray[np.float64]) -> None:
        """Minimise the sum of ``costs[sample, cluster]`` over the assignments."""
        totals = self.problem.closure.sum_by_component(costs - costs.min(axis=1, keepdims=True))
        weights = totals.ravel() * _compute_cost_scale(totals)
        self.model.minimize(_build_weighted_sum(self.assignments.ravel(), weights))

    def minimise_pair_sums(self, *, by_size: bool) -> float:
        """Minimise the WCSD or, with ``by_size``, the WCSS. Return the objective's unit."""
        pair_costs = self._sum_between_components(self.problem.distances.astype(np.float64) ** 2)
        scale = _compute_cost_scale(pair_costs)
        pairs = list(combinations(range(len(pair_costs)), 2))
        weights = np.append(pair_costs.diagonal() / 2, [pair_costs[pair] for pair in pairs]) * scale
        totals = []
        for column, size in zip(self.assignments.T, self.cluster_sizes, strict=True):
            pair_variables = self._create_booleans(len(pairs))
            for (i, j), is_together in zip(pairs, pair_variables, strict=True):
                self.model.add_bool_or([~column[i], ~column[j], is_together])
            total = _build_weighted_sum([*column, *pair_variables], weights)
            if by_size:
                max_total = int(weights.sum()) + len(weights)
                quotient = self.model.new_int_var(0, max_total, "")
                product = self.model.new_int_var(0, max_total * len(self.component), "")
                self.model.add_multiplication_equality(product, [quotient, size])
                self.model.add(product >= total)
                total = quotient
            totals.append(total)
        self.model.minimize(sum(totals))
        return 1 / scale

    def solve_model(
        self, budget: SearchBudget, fraction: float = 1.0, max_work: float = np.inf
    ) -> SolverResult:
        """Search on one thread, with ``fraction`` of the remaining ``budget``."""
        solver = cp_model.CpSolver()
        solver.parameters.num_workers = 1
        solver.parameters.max_time_in_seconds = fraction * max(0, budget.deadline - monotonic())
        work_limit = min(fraction * max(0, budget.remaining_work), max_work)
        solver.parameters.max_deterministic_time = work_limit
        # On these simple clauses, presolve and LP relaxation cost more than the search.
        solver.parameters.cp_model_presolve = False
        solver.parameters.cp_model_probing_level = 0
        solver.parameters.symmetry_level = 0
        solver.parameters.linearization_level = int(self.model.has_objective())
        status = _STATUS_NAMES[solver.solve(self.model)]
        budget.remaining_work -= solver.deterministic_time
        if status in ("impossible", "out of time"):
            return SolverResult(status)
        # The assignments are the model's first variables.
        values = np.array(solver.response_proto.solution)[: self.assignments.size]
        labels = values.reshape(self.assignments.shape).argmax(axis=1)[self.component]
        return SolverResult(status, labels, solver.best_objective_bound)

    def _create_booleans(self, count: int) -> NDArray:
        return np.array([self.model.new_bool_var("") for _ in range(count)])

    def _sum_between_components(self, table: NDArray) -> NDArray[np.float64]:
        return self.problem.closure.sum_by_component(self.problem.closure.sum_by_component(table).T)

    def _require_density(self, radius: float, min_count: int) -> None:
        is_neighbour = (self.problem.distances <= radius) & ~np.eye(len(self.component), dtype=bool)
        neighbour_counts = self.problem.closure.sum_by_component(is_neighbour).T
        for index, neighbours in zip(self.component, neighbour_counts, strict=True):
            mask = neighbours > 0
            for column in self.assignments.T:
                is_dense = _build_weighted_sum(column[mask], neighbours[mask]) >= min_count
                self.model.add(is_dense).only_enforce_if(column[index])


def _build_weighted_sum(variables: Any, weights: NDArray) -> Any:
    return cp_model.LinearExpr.weighted_sum(list(variables), np.rint(weights).astype(int).tolist())


def _compute_cost_scale(costs: NDArray[np.float64]) -> float:
    return _MAX_INTEGER_COST / (costs.max() or 1)
