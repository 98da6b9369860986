"""Graph colouring: assign must-link components to clusters without violating a cannot-link."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fieldlink._jit import compile_kernel
from fieldlink.constraints.closure import Closure, Unsatisfiable, closure
from fieldlink.constraints.constraint_set import Constraints, build_pair_graph
from fieldlink.errors import InputError

type Colours = NDArray[np.intp]
type Graph = tuple[NDArray[np.intp], NDArray[np.intp]]  # CSR indptr and indices

_SHORT_SEARCH_STEPS = 2000
_MAX_STEPS_PER_NODE = 2000  # in the longest of a series of searches of increasing length
_MAX_NODE_VISITS = 2 * 10**8  # a step visits every node


class SearchTimeoutError(InputError):
    """The search timed out before finding a feasible labelling or proving that none exists."""


class Colouring:
    """The graph of cannot-links between must-link components, and a search for its colourings.

    Costs and colours cover only ``components``, those that have a cannot-link.
    """

    def __init__(self, closure: Closure) -> None:
        self.components, self._edges = np.unique(closure.cannot_link, return_inverse=True)
        graph = build_pair_graph(self._edges, len(self.components))
        self._graph = graph.indptr.astype(np.intp), graph.indices.astype(np.intp)
        self._degree_order = np.argsort(-np.diff(graph.indptr), kind="stable")

    def assign_colours(
        self, cost: NDArray, fallback: Colours | None, time_limit: float | None = None
    ) -> Colours:
        """Return a low-cost proper colouring. ``fallback`` is any proper one, if known.

        Raise :class:`Unsatisfiable` if none exists, and :class:`SearchTimeoutError` if that is
        undecided after ``time_limit`` seconds.
        """
        colours = self.try_assign_colours(cost, fallback)
        if colours is None:
            colours = self._search_colouring(cost.shape[1], time_limit)
            _swap_kempe_chains(self._graph, colours, cost)
        return colours

    def try_assign_colours(self, cost: NDArray, fallback: Colours | None) -> Colours | None:
        """Run only the short search of :meth:`assign_colours`; return None if it fails."""
        colours = _colour_greedily(self._graph, self._degree_order, cost)
        if fallback is None:
            n_steps = min(2 * len(colours), _SHORT_SEARCH_STEPS)
            _run_tabu_search(self._graph, colours, cost.shape[1], n_steps)
        if not self._is_proper(colours):
            if fallback is None:
                return None
            colours = fallback.copy()
        _swap_kempe_chains(self._graph, colours, cost)
        return colours

    def _is_proper(self, colours: Colours) -> bool:
        return bool(np.diff(colours[self._edges]).all())

    def _find_clique(self) -> list[int]:
        """Find a maximal clique greedily."""
        indptr, neighbours = self._graph
        clique, candidates = [], self._degree_order
        while len(candidates):
            clique.append(v := candidates[0])
            candidates = candidates[np.isin(candidates, neighbours[indptr[v] : indptr[v + 1]])]
        return clique

    def _search_colouring(self, n_colours: int, time_limit: float | None) -> Colours:
        """Run tabu search from random colourings and, if that fails, solve an integer program."""
        from scipy.optimize import Bounds, LinearConstraint, milp

        unsatisfiable_error = Unsatisfiable(
            f"No {n_colours} clusters can meet all the cannot-links. Allow more clusters, or use "
            "a method with soft constraints."
        )
        clique, n_nodes = self._find_clique(), len(self.components)
        if len(clique) > n_colours:
            raise unsatisfiable_error
        rng, step_limit = np.random.default_rng(0), _MAX_NODE_VISITS // n_nodes
        n_steps = min(10 * n_nodes, step_limit)
        while n_steps <= min(_MAX_STEPS_PER_NODE * n_nodes, step_limit):
            colours = rng.integers(n_colours, size=n_nodes)
            _run_tabu_search(self._graph, colours, n_colours, n_steps)
            if self._is_proper(colours):
                return colours
            n_steps += 1 + n_steps // 3

        fixed = np.zeros((n_nodes, n_colours))
        fixed[clique, np.arange(len(clique))] = 1  # breaks the symmetry between colours
        identity = sparse.eye_array(n_nodes, format="csr")
        incidence = identity[self._edges[:, 0]] + identity[self._edges[:, 1]]
        one_colour = LinearConstraint(sparse.kron(identity, np.ones((1, n_colours))), 1, 1)
        no_conflict = LinearConstraint(sparse.kron(incidence, sparse.eye_array(n_colours)), 0, 1)
        result = milp(
            np.zeros(fixed.size),
            integrality=1,
            bounds=Bounds(fixed.ravel(), 1),
            constraints=[one_colour, no_conflict],
            options={} if time_limit is None else {"time_limit": time_limit},
        )
        if result.status == 2:
            raise unsatisfiable_error
        if result.x is None:
            raise SearchTimeoutError(
                f"The search for {n_colours} clusters that satisfy all the cannot-links was "
                f"undecided after time_limit={time_limit} s. Raise time_limit or n_clusters."
            )
        return result.x.reshape(n_nodes, n_colours).argmax(axis=1)


def satisfiable(constraints: Constraints, n_clusters: int) -> bool:
    """Test whether a labelling with at most ``n_clusters`` clusters satisfies every constraint."""
    try:
        colouring = Colouring(closure(constraints))
        colouring.assign_colours(np.zeros((len(colouring.components), n_clusters)), None)
    except Unsatisfiable:
        return False
    return True


@compile_kernel
def _colour_greedily(graph: Graph, order: NDArray, cost: NDArray) -> Colours:
    """Give each node in ``order`` the colour with the fewest conflicts, then the lowest cost."""
    indptr, neighbours = graph
    colours = np.zeros(len(cost), np.intp)
    conflicts = np.zeros(cost.shape, np.intp)
    for v in order:
        best = 0
        for c in range(1, cost.shape[1]):
            if (conflicts[v, c], cost[v, c]) < (conflicts[v, best], cost[v, best]):
                best = c
        colours[v] = best
        for u in neighbours[indptr[v] : indptr[v + 1]]:
            conflicts[u, best] += 1
    return colours


@compile_kernel
def _run_tabu_search(graph: Graph, colours: Colours, n_colours: int, n_steps: int) -> None:
    """Repeatedly apply the non-tabu move that removes the most conflicts, in place."""
    indptr, neighbours = graph
    conflicts = np.zeros((len(colours), n_colours), np.intp)
    tabu_until = np.zeros_like(conflicts)
    for v in range(len(colours)):
        for u in neighbours[indptr[v] : indptr[v + 1]]:
            conflicts[v, colours[u]] += 1
    noise = 1
    for step in range(n_steps):
        best_node, best_colour, best_change, n_conflicting = -1, 0, np.inf, 0
        for v in range(len(colours)):
            if conflicts[v, colours[v]]:
                n_conflicting += 1
                for c in range(n_colours):
                    noise = noise * 48271 % 2147483647  # deterministic tie-breaking (MINSTD)
                    change = conflicts[v, c] - conflicts[v, colours[v]] + noise / 2147483647
                    if c != colours[v] and tabu_until[v, c] <= step and change < best_change:
                        best_node, best_colour, best_change = v, c, change
        if not n_conflicting:
            return
        if best_node >= 0:
            tenure = 2 + noise % 10 + n_conflicting * 3 // 5
            tabu_until[best_node, colours[best_node]] = step + tenure
            for u in neighbours[indptr[best_node] : indptr[best_node + 1]]:
                conflicts[u, colours[best_node]] -= 1
                conflicts[u, best_colour] += 1
            colours[best_node] = best_colour


@compile_kernel
def _swap_kempe_chains(graph: Graph, colours: Colours, cost: NDArray) -> None:
    """Swap two colours along a connected (Kempe) chain wherever that lowers the cost.

    No swap creates a conflict, and with two colours the result is optimal.
    """
    indptr, neighbours = graph
    is_tried = np.zeros(cost.shape, np.bool_)
    in_chain = np.zeros(len(colours), np.bool_)
    chain = np.empty(len(colours), np.intp)
    for v in range(len(colours)):
        for target in range(cost.shape[1]):
            current = colours[v]
            if is_tried[v, target] or cost[v, target] >= cost[v, current]:
                continue
            chain[0], in_chain[v] = v, True
            length, head, change = 1, 0, 0.0
            while head < length:
                member = chain[head]
                other = current + target - colours[member]
                change += cost[member, other] - cost[member, colours[member]]
                is_tried[member, other] = True
                for u in neighbours[indptr[member] : indptr[member + 1]]:
                    if colours[u] == other and not in_chain[u]:
                        chain[length], in_chain[u] = u, True
                        length += 1
                head += 1
            for member in chain[:length]:
                in_chain[member] = False
                if change < 0:
                    colours[member] = current + target - colours[member]
