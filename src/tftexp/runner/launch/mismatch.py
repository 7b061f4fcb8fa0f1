"""Compare the ranks' recent collectives, to find the call at which they stopped matching."""

from collections.abc import Mapping

from tftexp.runner.ipc.messages import CollectiveHistory

ADVICE = (
    "Every rank must make the same collective calls in the same order. Look for one in code that only some ranks run; "
    "trial.report, save_checkpoint and a torchmetrics compute() are collectives too."
)


def first_mismatch(histories: Mapping[int, CollectiveHistory], *, suspected: bool) -> str | None:
    """Each rank's operation and line at the mismatch; None if the histories show no mismatch.

    Different operations at one count prove it. Different lines do not, since correct code may broadcast from one line
    and receive on another, so they count only when a collective is `suspected` of the failure.
    """
    counts = sorted(set.intersection(*map(set, histories.values()))) if len(histories) > 1 else []
    clash = next((n for n in counts if len({history[n][0] for history in histories.values()}) > 1), None)
    if clash is None and not (suspected and counts):
        return None
    end = counts[-1] if clash is None else clash
    # A stray call pairs up with a peer's next one, so the clash may come some calls after its cause.
    lines_differ = [
        n for n in counts if end - 16 <= n <= end and len({history[n][1] for history in histories.values()}) > 1
    ]
    point = lines_differ[-1] if lines_differ else clash
    if point is None:
        return None
    return "; ".join(
        f"rank {rank} called {histories[rank][point][0]} at {histories[rank][point][1]}" for rank in sorted(histories)
    )


def mismatch_at_end(histories: Mapping[int, CollectiveHistory]) -> str:
    """Describe ranks that have all returned, but not after the same collectives."""
    counts = {rank: max(history, default=0) for rank, history in sorted(histories.items())}
    uneven = len(set(counts.values())) > 1
    if where := first_mismatch(histories, suspected=uneven):
        return where
    if not uneven:
        return "the ranks made different calls, too long before the end to say which"
    rank = max(counts, key=counts.__getitem__)
    operation, line = histories[rank][counts[rank]]
    return f"rank {rank} called {operation} at {line}, and rank {min(counts, key=counts.__getitem__)} did not"
