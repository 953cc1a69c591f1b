"""The inner loops of a product whose panels hold narrow weights. See `primitives.narrow_product` for their layout."""

from __future__ import annotations

from collections.abc import Iterator

from canter.backends.cpu.codegen import arithmetic, numbers
from canter.backends.cpu.codegen.micro_kernels import LINE, Sweep, store_tile
from canter.backends.cpu.llvm import F32, I64, PTR, Function, Module, Reg
from canter.backends.cpu.planning.stages import Expansion

PREFETCH_BYTES = 4096  # more than main memory delivers to one core in the time that it takes to answer
CHAINS = 4  # independent sums that keep a multiply-add unit busy


class _Panel:
    def __init__(self, code: Function, expansion: Expansion, vectors: int) -> None:
        self.code, self.expansion, self.vectors = code, expansion, vectors
        self.lanes = code.target.lanes(4)
        self.line_bytes = 4 * vectors * self.lanes
        self.table_bytes = (len(expansion.arguments) - 1) * self.line_bytes
        self.block_bytes = self.table_bytes + expansion.lines * self.line_bytes

    def _line(self, pointer: Reg, position: int, rows: int = 1) -> list[list[Reg]]:
        """The rows of vectors that a line holds, as the type of this argument."""
        scalar = numbers.held_as(self.expansion.arguments[position].dtype)
        for offset in range(0, self.line_bytes, LINE):
            self.code.prefetch(pointer.offset(PREFETCH_BYTES + offset))
        places = ([(row * self.vectors + j) * self.lanes for j in range(self.vectors)] for row in range(rows))
        return [[self.code.load(pointer.offset(place, scalar), scalar, self.lanes) for place in row] for row in places]

    def tables(self, block: Reg) -> list[list[Reg]]:
        positions = range(1, len(self.expansion.arguments))
        return [self._line(block.offset((position - 1) * self.line_bytes), position)[0] for position in positions]

    def weights(self, block: Reg, line: Reg, tables: list[list[Reg]]) -> Iterator[list[Reg]]:
        """The vectors at each step along the depth that a line covers, but for the scale."""
        arguments, pointer = self.expansion.arguments, block.offset(line * self.line_bytes + self.table_bytes)
        for row in self._line(pointer, 0, 4 // arguments[0].dtype.itemsize):
            for result in self.expansion.results:
                yield [arithmetic.compute(self.code, result, dict(zip(arguments, each))) for each in zip(row, *tables)]


def expander(module: Module, name: str, expansion: Expansion, vectors: int) -> str:
    """Define a function of (blocks, how many, target) that writes them out as a plain panel."""
    code = module.function(name, None, PTR, I64, PTR)
    (blocks, count, target), panel = code.parameters, _Panel(code, expansion, vectors)
    with code.loop(0, count) as each:
        tables = panel.tables(block := blocks.offset(each.index * panel.block_bytes))
        with code.loop(0, expansion.lines) as line:
            out = target.offset((each.index * expansion.lines + line.index) * (expansion.line_depth * panel.line_bytes))
            for step, weights in enumerate(panel.weights(block, line.index, tables)):
                for j, weight in enumerate(weights):
                    scaled = weight * tables[-1][j] if expansion.is_scaled else weight.splat(panel.lanes)
                    code.store(out.offset((step * vectors + j) * panel.lanes, F32), scaled)
    return name


def row_kernel(module: Module, name: str, expansion: Expansion, vectors: int) -> str:
    """Define a micro-kernel for one row, which expands the weights in registers. Its depth is in blocks."""
    code = module.function(name, None, PTR, PTR, PTR, I64, PTR, PTR)
    (left, offsets, blocks, count, out, sweep), panel = code.parameters, _Panel(code, expansion, vectors)
    row, zeros = left.offset(offsets[0]), [code.constant(0, F32, panel.lanes)] * vectors
    sets = min(-(-CHAINS // vectors), expansion.line_depth)
    with code.loop(0, count, carry=zeros) as each:
        tables = panel.tables(block := blocks.offset(each.index * panel.block_bytes))
        with code.loop(0, expansion.lines, carry=zeros * sets) as line:
            factors, sums = (
                row.offset((each.index * expansion.lines + line.index) * expansion.line_depth, F32),
                line.carry,
            )
            for step, weights in enumerate(panel.weights(block, line.index, tables)):
                factor = code.load(factors.offset(step, F32), F32)
                sums = sums[vectors:] + [weight.fma(factor, total) for weight, total in zip(weights, sums)]
            line.carry = sums
        partial = [sum(line.carry[j + vectors :: vectors], line.carry[j]) for j in range(vectors)]
        each.carry = [
            part.fma(tables[-1][j], total) if expansion.is_scaled else part + total
            for j, (part, total) in enumerate(zip(partial, each.carry))
        ]
    store_tile(code, [out.offset(j * panel.lanes, F32) for j in range(vectors)], each.carry, sweep[Sweep.RESUMES])
    return name
