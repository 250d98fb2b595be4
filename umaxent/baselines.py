"""The algorithms that the paper compares with: each ends by solving program 2."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from umaxent import checks
from umaxent.channels import Channel, expand
from umaxent.core.batch import Array, put, take
from umaxent.core.dual import solve_dual
from umaxent.core.problem import Problem, Solution
from umaxent.core.rows import stack_rows
from umaxent.estimate import explain_infeasible
from umaxent.features import as_features
from umaxent.fit import Fit, checked
from umaxent.inputs import assemble, gather
from umaxent.labels import aligned
from umaxent.observed import Observed
from umaxent.programs.program2 import match_distribution, match_moments
from umaxent.programs.program7 import solve_exact
from umaxent.table import from_entries

Seen = Observed | Sequence[Observed]

# Posterior probabilities this close, relatively, are tied.
TIE = 1e-12
# EM stops when no probability moves by more than this. It converges linearly, often very slowly.
EM_TOLERANCE = 1e-12
MAX_ENTRIES = 2**22


def maxent(
    features: Any,
    moments: Any = None,
    *,
    probs: Any = None,
    counts: Any = None,
    prior: Any = None,
    check: bool = True,
) -> Fit:
    """Find the most entropic distribution with given feature means (program 2).

        minimise KL(p ‖ prior)  subject to  features @ p = moments

    Give the `moments` (..., n_features), or a distribution `probs` or a sample `counts`
    (..., n_states) to take them from. `features` has shape (..., n_features, n_states).
    `fit.residual` is the largest error in a moment, as a part of that feature's spread.

    >>> maxent([[1, 2, 3, 4, 5, 6]], [4.5]).p.round(3)
    array([0.054, 0.079, 0.114, 0.165, 0.24 , 0.347])
    """
    if sum(given is not None for given in (moments, probs, counts)) != 1:
        raise ValueError("give exactly one of moments, probs= and counts=")
    if features is None:
        raise ValueError("maxent needs features, of shape (..., n_features, n_states)")
    features = as_features(features)
    n_features, n_states = features.shape[-2:]
    if moments is not None:
        moments = aligned("moments", moments, features.names, n_features, "feature", signed=True)
        name, given = (
            "moments",
            checks.numbers("moments", np.atleast_1d(moments), ("n_features",), signed=True),
        )
        if given.shape[-1] != n_features:
            raise ValueError(
                f"moments has {given.shape[-1]} entries, but there are {n_features} features"
            )
    else:
        name = "probs" if counts is None else "counts"
        read = checks.distribution if counts is None else checks.tallies
        given = probs if counts is None else counts
        given = aligned(name, given, features.states, n_states, "state", complete=False)
        given = read(name, given, "n_states")
        checks.check_states(name, given, n_states)
        tallies, given = given, given / given.sum(axis=-1, keepdims=True)
    inputs = assemble((), features, prior, n_states, **{name: given})
    given = inputs.flat(given)

    def explain(fit: Fit, row: int) -> str:
        problem = inputs.problem(np.array([row]))
        table = expand(problem.features).reshape(n_features, n_states)
        wanted = given[row] if name == "moments" else table @ given[row]
        allowed = table[:, problem.prior[0] > 0]
        for k, (mean, low, high) in enumerate(
            zip(wanted, allowed.min(1), allowed.max(1), strict=True)
        ):
            if not low <= mean <= high:
                which = repr(features.names[k]) if features.names else k
                return (
                    f"feature {which} cannot have mean {mean:g}: its range is [{low:g}, {high:g}]"
                )
        return "each moment is within its feature's range, but no distribution has them all at once"

    solution = inputs.map(match_moments if name == "moments" else match_distribution, given)
    if counts is not None:
        # These are states seen directly, and with them the fit has intervals and a test.
        every = np.arange(n_states)
        identity = from_entries(1.0, every, every, (n_states, n_states))
        inputs = inputs._replace(
            seen=(Observed(Channel(identity, inputs.states, inputs.states), counts=tallies),)
        )
    return checked(Fit("maxent", inputs, solution), check, explain)


def dmaxent(seen: Seen, features: Any = None, prior: Any = None, *, check: bool = True) -> Fit:
    """Solve program 6, then program 2 on its answer. The result need not explain the signals.

    With counts, Σ λ² / N is added to program 6's dual, with one λ for each signal (Section 8.2).

    >>> seen = Observed([[0.95, 0.55, 0.95], [0.05, 0.45, 0.05]], probs=[0.9, 0.1])
    >>> dmaxent(seen, [[1, 0, 0]]).p.round(6)
    array([0.4375 , 0.28125, 0.28125])
    """

    def run(problem: Problem) -> Solution:
        first = (
            regularised_program_6(problem)
            if problem.sampled
            else solve_exact(problem._replace(features=None), 0)
        )
        if problem.features is None:
            return first
        second = match_distribution(problem, first.p)
        failed = np.flatnonzero(~first.feasible)
        put(second, failed, take(first, failed))
        return second

    inputs = gather(seen, features, prior)
    return checked(Fit("dmaxent", inputs, inputs.map(run)), check, explain_infeasible)


def regularised_program_6(problem: Problem) -> Solution:
    blocks: list[Array] = []
    ridges: list[Array] = []
    for source in problem.exact + problem.sampled:
        total = source.values.sum(axis=-1, keepdims=True)
        rows = written_out(source.constraint(source.values / total))
        blocks.append(rows if rows.ndim == 3 else rows[None])
        is_exact = len(ridges) < len(problem.exact)
        ridges.append(np.broadcast_to(0 if is_exact else 2 / total, source.values.shape))
    point, converged = solve_dual(
        np.concatenate(blocks, axis=1), problem.log_prior, np.concatenate(ridges, axis=1)
    )
    return (
        Solution.of(point.p, point.tilt, optimal=converged)
        ._replace(converged=converged)
        .measured(problem)
    )


def mlmaxent(
    seen: Seen,
    features: Any = None,
    decode_prior: Any = None,
    *,
    prior: Any = None,
    check: bool = True,
) -> Fit:
    """Decode each signal as its most probable state (equation 5), then solve program 2.

    With no features, the result is equation 5 itself. `decode_prior` (..., n_states) is the prior
    used in decoding, uniform by default. Tied states share a signal's mass equally. Channels
    are pooled by their counts, or equally if any is exact.

    >>> seen = Observed([[0.95, 0.55, 0.95], [0.05, 0.45, 0.05]], probs=[0.9, 0.1])
    >>> mlmaxent(seen).p
    array([0.45, 0.1 , 0.45])
    """
    inputs = gather(seen, features, prior)
    n_states = inputs.prior.shape[-1]
    belief = inputs.by_state("decode_prior", decode_prior)
    belief = checks.prior_of(belief, n_states, "decode_prior")
    inputs = assemble(inputs.seen, features, inputs.prior, n_states, decode_prior=belief)

    def run(problem: Problem, belief: Array) -> Solution:
        decoded = np.zeros(belief.shape)
        for channel, mass in pooled(problem):
            joint = written_out(channel) * (belief * (problem.prior > 0))[:, None]
            top = joint.max(axis=-1, keepdims=True)
            if ((top[..., 0] == 0) & (mass > 0)).any():
                raise ValueError("a signal was seen that is impossible under decode_prior")
            best = joint >= top * (1 - TIE)
            decoded += np.vecmat(mass / best.sum(axis=-1), best)
        return match_distribution(problem, decoded)

    return checked(
        Fit("mlmaxent", inputs, inputs.map(run, inputs.flat(belief))), check, explain_infeasible
    )


def latent_maxent(
    seen: Seen,
    features: Any = None,
    prior: Any = None,
    *,
    max_steps: int = 10_000,
    check: bool = True,
) -> Fit:
    """Run Appendix A's EM from the prior: impute the states by Bayes' rule, then solve program 2.

    EM climbs the likelihood to a stationary point. That need not be the answer of `solve`, and
    need not give exact `probs`: then the fit is marked infeasible.

    >>> seen = Observed([[1, 1, 0], [0, 0, 1]], probs=[0.8, 0.2])
    >>> latent_maxent(seen, [[1, 0, 0]]).p.round(6)
    array([0.6, 0.2, 0.2])
    """

    def run(problem: Problem) -> Solution:
        solution = Solution.of(problem.prior.copy(), np.zeros(problem.prior.shape), optimal=False)
        solution.converged[...] = False
        channels, masses = zip(*pooled(problem), strict=True)
        rows, mass = stack_rows(channels), np.concatenate(masses, axis=-1)
        active = np.arange(len(mass))
        for _ in range(max_steps):
            part, signals, seen, p = take((problem, rows, mass, solution.p), active)
            q = signals.apply(p)
            imputed = p * signals.transpose(np.divide(seen, q, out=np.zeros_like(q), where=q > 0))
            step = match_distribution(part, imputed / imputed.sum(axis=-1, keepdims=True))
            still = np.abs(step.p - p).max(axis=-1) <= EM_TOLERANCE
            put((solution.p, solution.tilt, solution.converged), active, (step.p, step.tilt, still))
            active = active[~still]
            if not len(active):
                break
        solution = solution.measured(problem)
        return solution._replace(feasible=solution.feasible | ~solution.converged)

    def explain(fit: Fit, row: int) -> str:
        return (
            f"EM stopped at a point that misses the signals by {fit.solution.residual[row]:.3g}. "
            "A solution may still exist: try solve, which searches"
        )

    inputs = gather(seen, features, prior)
    return checked(Fit("latent_maxent", inputs, inputs.map(run)), check, explain)


def written_out(channel: Any) -> Array:
    if checks.is_operator(channel) and prod(channel.shape) > MAX_ENTRIES:
        raise ValueError(
            f"this algorithm needs the channel's every entry, and {channel.shape} is past its "
            f"limit of {MAX_ENTRIES:,}; use solve, which only applies the channel"
        )
    return expand(channel)


def pooled(problem: Problem) -> list[tuple[Any, Array]]:
    """Return each channel with its signals' shares of all the observations."""
    sources = problem.exact + problem.sampled
    if any(source.efficiency is not None for source in sources):
        raise ValueError("this algorithm knows nothing of lost events; use solve")
    masses = [
        s.values / s.values.sum(axis=-1, keepdims=True) if problem.exact else s.values
        for s in sources
    ]
    total = sum(mass.sum(axis=-1, keepdims=True) for mass in masses)
    return [(source.channel, mass / total) for source, mass in zip(sources, masses, strict=True)]
