"""Sharing memory by liveness. A slot is a block that grows to the largest buffer that is put in it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from canter.backends.cpu.planning.expressions import Buffer
from canter.backends.cpu.planning.stages import Case, Move, Plan, Step, While
from canter.program import sizes


@dataclass(eq=False)
class Slot:
    parameter: int | None = None  # the position of the argument whose memory it is, if the call does not own it
    typical_bytes: int = 0


class Slots:
    """Each buffer's slot, and which moves hand a block over rather than copy it."""

    def __init__(self, plan: Plan, donated: Collection[int]) -> None:
        self.of = {buffer: Slot(position) for position, buffer in enumerate(plan.parameters)}
        self.handovers: set[Move] = set()
        self._free: list[Slot] = []
        # A result must not carry off a block that grew for a larger buffer, so the way to a result is kept apart.
        self._private = set(plan.results)
        self._find_private(plan.steps)
        self._assign(plan.steps, [plan.parameters[position] for position in donated], plan.results)

    def _find_private(self, steps: Sequence[Step]) -> None:
        for step in reversed(steps):
            if isinstance(step, Move) and step.target in self._private:
                self._private.add(step.source)
            for inner in [step.body] if isinstance(step, While) else step.branches if isinstance(step, Case) else []:
                self._find_private(inner)

    def _take(self, buffer: Buffer) -> Slot:
        need = sizes.typical(buffer.size) * buffer.dtype.itemsize
        # Among those of a like size, the one freed last is the likeliest to be in cache.
        alike = [slot for slot in reversed(self._free[-32:]) if need <= 4 * slot.typical_bytes <= 16 * max(need, 64)]
        if buffer in self._private or not alike:
            return Slot(typical_bytes=need)
        slot = min(alike, key=lambda slot: abs(slot.typical_bytes - need))
        self._free.remove(slot)
        slot.typical_bytes = max(slot.typical_bytes, need)
        return slot

    def _assign(self, steps: Sequence[Step], disposable: Sequence[Buffer], kept: Collection[Buffer]) -> None:
        """The block may give away its own buffers and the `disposable` ones, after their last use, but for `kept`."""
        last_read = {buffer: position for position, step in enumerate(steps) for buffer in step.reads}
        last_use = {buffer: position for position, step in enumerate(steps) for buffer in (*step.reads, *step.writes)}
        own: set[Buffer] = set()
        for position, step in enumerate(steps):
            if isinstance(step, Move) and last_read[source := step.source] == position and source not in kept:
                is_borrowed = self.of[source].parameter is not None
                if (source in own or source in disposable) and (step.may_borrow or not is_borrowed):
                    self.handovers.add(step)
                    if is_borrowed:
                        self.of[step.target] = self.of[source]
                        own.add(step.target)
            for buffer in step.writes:
                if buffer not in self.of:
                    self.of[buffer] = self._take(buffer)
                    own.add(buffer)
            if isinstance(step, While):
                self._assign(step.cond, [], [step.predicate])
                self._assign(step.body, step.state, [])
            for branch in step.branches if isinstance(step, Case) else ():
                self._assign(branch, [], [])
            for buffer in dict.fromkeys((*step.reads, *step.writes)):
                is_done = buffer in own and last_use[buffer] == position and buffer not in kept
                if is_done and buffer not in self._private and self.of[buffer].parameter is None:
                    self._free.append(self.of[buffer])
