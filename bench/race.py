"""The method: answers are compared, then the calls take turns and each one's best time counts."""

import time
import warnings
from dataclasses import dataclass, field

from . import answers

OURS = "hashfold"
QUICK = 0.005  # seconds; quicker cases are timed in loops, of one length for every contender
SLOW = 3.0  # seconds; where even the best peer is slower, both sides take two turns
# A peer leaves once it is this many times slower than the best peer, after one call and after two.
HOPELESS = {1: 2.5, 2: 1.5}
CHEAP = 0.03  # seconds; a peer whose turn is shorter stays, as one short call may be noise


@dataclass
class Race:
    """Times one case."""

    benchmark: object
    rounds: int
    thorough: bool
    times: dict = field(default_factory=dict)
    turns: dict = field(default_factory=dict)
    crashed: list = field(default_factory=list)
    answer: dict | None = None
    loops: int = 1

    def run(self, ours, peers, digest, saved=None):
        """`saved` is an earlier result, whose times and answer stand in for the peers."""
        self.compare(ours, peers, digest)
        peers = {name: call for name, call in peers.items() if name not in self.crashed}
        if saved:
            assert answers.agree(self.answer, saved["answer"]), "the answer differs from the saved"
            self.times = saved["times"] | self.times
        if self.best_peer() < QUICK:
            for name, call in {**peers, OURS: ours}.items():  # a first call is mostly warm-up
                self.time(name, call)
            self.loops = min(200, int(2 * QUICK / self.best_peer()))
        elif self.best_peer() > SLOW and not self.thorough:
            self.rounds = min(self.rounds, 2)

        def peers_take_a_turn():
            for name, call in peers.items():
                if self.thorough or not self.is_hopeless(name):
                    self.time(name, self.looped(call), self.loops)

        self.benchmark.pedantic(self.looped(ours), setup=peers_take_a_turn, rounds=self.rounds - 1)
        self.times[OURS] = min(self.times[OURS], self.benchmark.stats["min"] / self.loops)
        self.turns[OURS] += self.rounds - 1
        self.benchmark.extra_info.update(best_times=self.times, calls_a_round=self.loops)

    def compare(self, ours, peers, digest):
        digests = {}
        for name, call in peers.items():
            try:
                answer = self.time(name, call)
            except Exception as error:
                self.crashed.append(name)
                if len(self.crashed) == len(peers):
                    raise
                warnings.warn(f"{name} crashed: {error}", stacklevel=1)
            else:
                digests[name] = digest(answer)
                del answer
        self.answer = digest(self.time(OURS, ours))
        others = {name: d for name, d in digests.items() if not answers.agree(d, self.answer)}
        if (
            len(others) == 1 and len(digests) >= 3
        ):  # outvoted by its own kind; its time still counts
            warnings.warn(f"{others.popitem()[0]} differs from all the others", stacklevel=1)
        assert not others, f"hashfold gives {self.answer}; of {list(peers)}, these differ: {others}"

    def time(self, name, call, loops=1):
        start = time.perf_counter()
        result = call()
        elapsed = (time.perf_counter() - start) / loops
        self.times[name] = min(elapsed, self.times.get(name, elapsed))
        self.turns[name] = self.turns.get(name, 0) + 1
        return result

    def looped(self, call):
        def loop():
            for _ in range(self.loops):
                call()

        return call if self.loops == 1 else loop

    def best_peer(self):
        return min([t for name, t in self.times.items() if name != OURS] or [self.times[OURS]])

    def is_hopeless(self, name):
        limit = HOPELESS[min(self.turns[name], 2)] * self.best_peer()
        return self.times[name] > max(limit, CHEAP / self.loops)
