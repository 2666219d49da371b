"""Which thread of one run is which of another, and which call is which."""

import itertools
import operator
from collections import deque
from collections.abc import Iterator, Sequence

from gpuvet.trace.answers import unnamed
from gpuvet.trace.lanes import Item, Lane

Pairs = Iterator[tuple[Item | None, Item | None]]

_AHEAD = 400  # calls that may be passed over, to get back in step
_IN_STEP = 3  # calls in a row that must agree for that
_MOST_RIVALS = 200  # lanes that one is weighed against, so that thousands of threads do not take their square


def paired(ours: Sequence[Lane], theirs: Sequence[Lane]) -> list[tuple[Lane | None, Lane | None]]:
    """By what they do, since the order in which threads first call is chance."""
    traits = {
        id(lane): [(key, unnamed(inputs), unnamed(answer)) for _, key, inputs, answer, _ in lane.head]
        for lane in (*ours, *theirs)
    }
    twins: dict[object, deque[int]] = {}
    for at, lane in enumerate(theirs):
        twins.setdefault((lane.arrivals, *traits[id(lane)]), deque()).append(at)
    partners = {at: same.popleft() for at, a in enumerate(ours) if (same := twins.get((a.arrivals, *traits[id(a)])))}
    free = sorted(set(range(len(theirs))) - set(partners.values()))

    def likeness(a: Lane, b: Lane) -> float:
        both = list(zip(traits[id(a)], traits[id(b)], strict=False))
        shared = {trait[0] for trait in traits[id(a)]} & {trait[0] for trait in traits[id(b)]}
        return len(shared) + sum(sum(map(operator.eq, x, y)) for x, y in both if x[0] == y[0])

    scores = [
        (-likeness(ours[at], theirs[other]), abs(at - other), at, other)
        for rank, at in enumerate(at for at in range(len(ours)) if at not in partners)
        for other in free[max(0, rank - _MOST_RIVALS // 2) :][:_MOST_RIVALS]
        if ours[at].arrivals == theirs[other].arrivals
    ]
    taken = set(partners.values())
    for score, _, at, other in sorted(scores):
        if score and at not in partners and other not in taken:
            partners[at] = other
            taken.add(other)
    pairs = [(lane, theirs[partners[at]] if at in partners else None) for at, lane in enumerate(ours)]
    return [*pairs, *((None, lane) for at, lane in enumerate(theirs) if at not in taken)]


def _same(a: str, b: str) -> bool:
    """A driver may be unable to name a kernel."""
    return a == b or ((a.endswith("<>") or b.endswith("<>")) and a.partition("<")[0] == b.partition("<")[0])


def aligned(ours: Iterator[Item], theirs: Iterator[Item]) -> Pairs:
    """An item that the other side lacks comes with None."""
    left, right = deque[Item](), deque[Item]()
    while True:
        a = left.popleft() if left else next(ours, None)
        b = right.popleft() if right else next(theirs, None)
        if a and b and _same(a[1], b[1]):
            yield a, b
            continue
        if not (a and b):
            yield from ((item, None) for item in itertools.chain([a] if a else [], left, ours))
            yield from ((None, item) for item in itertools.chain([b] if b else [], right, theirs))
            return
        for ahead, item, rest in ((left, a, ours), (right, b, theirs)):
            ahead.appendleft(item)
            ahead.extend(itertools.islice(rest, max(0, _AHEAD - len(ahead))))
        skip_left, skip_right = _back_in_step([item[1] for item in left], [item[1] for item in right])
        yield from ((left.popleft(), None) for _ in range(skip_left))
        yield from ((None, right.popleft()) for _ in range(skip_right))


def _back_in_step(left: list[str], right: list[str]) -> tuple[int, int]:
    """The fewest calls to pass over on each side; or all, if there is no such place."""
    for length in (_IN_STEP, 1):
        places: dict[tuple[str, ...], int] = {}
        for at in reversed(range(len(right))):
            places[tuple(right[at : at + length])] = at
        rows = ((at, tuple(left[at : at + length])) for at in range(len(left)))
        if found := [(at, places[row]) for at, row in rows if row in places]:
            return min(found, key=sum)
    return len(left), len(right)
