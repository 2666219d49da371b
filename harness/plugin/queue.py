"""The queue of targets, from which each worker takes one at a time."""

from collections.abc import Iterable, Iterator

from gpuvet.result import Key

Step = Key | None  # a case, or the closing of whatever the worker has open
Work = Iterator[Step]  # what one worker takes from the queue. Its last step is None


class Numbers:
    """xdist names an item by its index. Workers work it out from that, so that none holds every target's items."""

    def __init__(self, targets: Iterable[str], cases: Iterable[str]) -> None:
        self._targets, self._cases = list(targets), list(cases)
        self._places = [{name: place for place, name in enumerate(names)} for names in (self._targets, self._cases)]

    def of(self, step: Step) -> int:
        if step is None:
            return 0
        targets, cases = self._places
        return (step.round * len(self._targets) + targets[step.target]) * len(self._cases) + cases[step.case]

    def step(self, number: int) -> Step:
        if not number:
            return None
        rest, case = divmod(number, len(self._cases))
        round, target = divmod(rest, len(self._targets))
        return Key(self._targets[target], self._cases[case], round)
