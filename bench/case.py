"""What a benchmark function is handed: the ways to measure a case and record its result."""

from functools import partial

from . import answers, groupby
from .race import OURS, Race
from .report import Result, milliseconds


class Case:
    def __init__(self, name, benchmark, options, store, publish):
        self.name = name
        self.benchmark = benchmark
        self.options = options
        self.store = store
        self.publish = publish
        self.race = Race(benchmark, options.rounds, options.thorough)

    def rows(self, n_rows):
        """`n_rows` under --scale."""
        return max(100, int(n_rows * self.options.scale))

    def against(self, group, ours, peers, target=None, digest=answers.digest):
        """`peers` is a dict of calls, or a function that loads their data and returns one."""
        self.benchmark.group = group
        if self.options.only_ours:
            self.race.run(ours, {}, digest, self.store.get(group, self.name))
        else:
            self.race.run(ours, peers() if callable(peers) else peers, digest)
        times = self.race.times
        self.ratio(group, min(times.keys() - {OURS}, key=times.get, default=None), target)

    def group_by(self, group, frame, query, target=None, peers=groupby.peers, **overrides):
        ours = groupby.ours(overrides.get("columns", frame.columns), query)
        digest = overrides.get("digest", partial(answers.digest, n_keys=len(query.keys)))
        self.against(group, ours, partial(peers, frame, query), target, digest)

    def ratio(self, group, peer, target=None):
        """Records how the race just run went against one peer."""
        times, turns = self.race.times, self.race.turns
        ratio, detail = None, milliseconds(times[OURS])
        if peer in times:
            ratio = times[peer] / times[OURS]
            detail += f", {peer} {milliseconds(times[peer])}"
        if self.options.only_ours:
            saved = self.store.get(group, self.name)
            detail += f" (earlier we took {milliseconds(saved['times'][OURS])})" if saved else ""
        elif turns[peer] < 5:
            detail += f" (best of {turns[OURS]} and of {turns[peer]})"
        detail += "".join(f"; {name} crashed" for name in self.race.crashed)
        self.publish(Result(group, self.name, ratio, target, detail, "", times, self.race.answer))

    def against_self(self, ours, baseline, label, digest=answers.digest):
        """The best times of two ways to call hashfold, which --only-ours runs both of."""
        self.race.run(ours, {label: baseline}, digest)
        return self.race.times[OURS], self.race.times[label]

    def slowdown(self, group, ours, baseline, label, limit, digest=answers.digest):
        """Records how many times as long `ours` takes as another call of hashfold."""
        time, base = self.against_self(ours, baseline, label, digest)
        detail = f"{milliseconds(time)}, {label} {milliseconds(base)}"
        self.cost(group, time / base, "x", limit, detail)

    def cost(self, group, value, unit, limit, detail):
        self.publish(Result(group, self.name, value, limit, detail, unit, self.race.times))
