"""The shuffle: merging the tasks' outputs on the workers, bucket by bucket, in input order."""

from __future__ import annotations

from typing import Any

from hashfold.jobs.backend import Backend, Handle, Output, Step
from hashfold.jobs.steps import merge_step

MIN_WAVE_BYTES = 8 << 20
MAX_WAVE_TASKS = 128


class Exchange:
    """Collects outputs and merges them in waves, so memory follows keys and not tasks."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._outputs: list[Output] = []  # the first stands for all earlier waves
        self.positions = range(0)

    def __bool__(self) -> bool:
        return bool(self._outputs)

    def add(self, positions: range, output: Output) -> None:
        # Merging before the addition leaves the last wave to `finish`, which runs anyway.
        if self._is_wave_full():
            self._outputs = [self._merge(merge_step)]
        self.positions = range((self.positions if self else positions).start, positions.stop)
        self._outputs.append(output)

    def finish(self, step: Step = merge_step) -> list[Any]:
        """Run `step` on each bucket's last wave, and fetch the results. Leaves this empty."""
        return self._backend.fetch(self._merge(step).parts) if self else []

    def _is_wave_full(self) -> bool:
        if len(self._outputs) >= MAX_WAVE_TASKS:
            return True
        if len(self._outputs) <= self._backend.workers:
            return False
        # A wave rewrites all that is merged so far. Waiting until it brings more than that
        # keeps the total work linear when most keys are new.
        merged, *wave = (output.nbytes for output in self._outputs)
        return sum(wave) >= max(2 * merged, MIN_WAVE_BYTES)

    def _merge(self, step: Step) -> Output:
        runs = [output.parts for output in self._outputs]
        self._outputs = []
        tasks = [self._backend.submit(step, share, self.positions) for share in _shares(runs)]
        results = [task.result() for task in tasks]
        return Output([r.parts[0] for r in results], sum(r.nbytes for r in results))


def _shares(runs: list[list[Handle]]) -> list[list[list[Handle]]]:
    """The runs for each merge task: one bucket's pieces, or all if any run could not be split."""
    if any(len(run) == 1 for run in runs):
        return [runs]
    return [[[piece] for piece in bucket] for bucket in zip(*runs, strict=True)]
