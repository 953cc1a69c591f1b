"""Matrix products: the micro-kernel, and the loops that feed it and run the epilogue on each tile.

The left operand is read in place through a table of row offsets, which is how convolution reads its pixels too.
"""

from __future__ import annotations

from canter.backends.cpu.codegen import numbers
from canter.backends.cpu.codegen.elements import Point, StageFunction
from canter.backends.cpu.codegen.nests import State, divide, divides, segments, store_all, unravel, vector_loop
from canter.backends.cpu.codegen.schedule import Span, arithmetic_cycles, merged, natural_lanes, total
from canter.backends.cpu.llvm import I64, PTR, Module, Reg, Scalar
from canter.backends.cpu.planning.index import Var, extent
from canter.backends.cpu.planning.stages import Product
from canter.backends.cpu.target import Target, Tile
from canter.program import Size, sizes

THREADS = sizes.Symbol("threads!", 1, 2)  # the frame holds it

# The part of a panel that every tile of a block rereads, and the block of the left operand that every panel
# rereads. Together with the next panel, which is being prefetched, they fit an L2 cache of 1 MB.
PANEL_BYTES = 256 << 10
BLOCK_BYTES = 384 << 10
ROW_MULTIPLE = 24  # of every tile's rows
MOST_ROWS = 192
LINE = 64


def micro_kernel(module: Module, scalar: Scalar, tile: Tile, width: int, group: int) -> str:
    """Define, once, the function that adds up one tile. Its rows are stored `width` elements apart."""
    name, lanes = f"tile_{scalar.text}_{group}_{tile.rows}x{tile.vectors}_{width}", module.target.lanes(scalar.bytes)
    if name in module.functions:
        return name
    code = module.function(name, None, PTR, PTR, PTR, I64, PTR, PTR)
    left, offsets, right, depth, out, more = code.parameters
    left_step, right_step, resumes, ahead, ahead_step = (more[word] for word in range(5))
    rows = [left.offset(offsets[row]) for row in range(tile.rows)]
    places = [out.offset(row * width + j * lanes, scalar) for row in range(tile.rows) for j in range(tile.vectors)]
    with code.when(resumes.ne(0), [code.constant(0, scalar, lanes)] * len(places)) as start:
        start[:] = [code.load(place, scalar, lanes) for place in places]
    with code.loop(0, depth, carry=[code.constant(0), right, ahead.to(PTR), *start]) as k:
        along, panel, wanted, *sums = k.carry
        columns = [code.load(panel.offset(j * lanes, scalar), scalar, lanes) for j in range(tile.vectors)]
        for line in range(1 + (width * scalar.bytes > 2 * LINE)):
            code.prefetch(wanted.offset(line * LINE))
        totals = iter(sums)
        factors = (code.load(row.offset(along), scalar) for row in rows)
        updated = [column.dot(factor, next(totals), group) for factor in factors for column in columns]
        k.carry = [along + left_step, panel.offset(right_step), wanted.offset(ahead_step), *updated]
    for place, value in zip(places, k.carry[3:]):
        code.store(place, value)
    return name


class ProductLayout:
    """How a product's work is cut up. In a kernel with other stages a unit is a row; alone, a block of one panel."""

    def __init__(self, product: Product, target: Target, by_rows: bool) -> None:
        self.product, self.by_rows = product, by_rows
        self.scalar = numbers.held_as(product.result.dtype)
        self.lanes = target.lanes(self.scalar.bytes)
        self.width = self.lanes * product.tile.vectors
        self.rows, depth = extent(product.rows), extent(product.depth)
        fitting = BLOCK_BYTES // max(sizes.typical(depth) * self.scalar.bytes, 1)
        self.most_rows = min(max(fitting // ROW_MULTIPLE, 2) * ROW_MULTIPLE, MOST_ROWS)
        epilogue = (arithmetic_cycles(product.epilogue) + 2) * product.tile.vectors
        row_cycles = depth * product.tile.vectors + epilogue
        if by_rows:
            self.units, self.unit_cycles = product.row_count, row_cycles * product.panel.extent
            return
        panels = extent(product.batch) * product.panel.extent
        for_threads = sizes.minimum(
            sizes.ceildiv(3 * sizes.of(THREADS), sizes.maximum(panels, 1)), sizes.ceildiv(self.rows, ROW_MULTIPLE)
        )
        blocks = sizes.maximum(sizes.maximum(sizes.ceildiv(self.rows, self.most_rows), for_threads), 1)
        self.block_rows: Size = sizes.ceildiv(sizes.ceildiv(self.rows, blocks), product.tile.rows) * product.tile.rows
        self.blocks = blocks
        # With few rows, streaming the panel from memory takes longer than the arithmetic.
        self.units, self.unit_cycles = panels * blocks, (self.block_rows + 4) * row_cycles


class ProductWriter:
    def __init__(self, stage: StageFunction, layout: ProductLayout) -> None:
        self.stage, self.code, self.layout, self.product = stage, stage.code, layout, layout.product
        self.offsets = self.code.stack(8 * (MOST_ROWS + ROW_MULTIPLE))
        self.tiles = self.code.stack((MOST_ROWS + ROW_MULTIPLE) * layout.width * layout.scalar.bytes)

    def write(self) -> None:
        stage, layout, product = self.stage, self.layout, self.product
        if layout.by_rows:
            with (
                segments(stage, stage.first, stage.end, layout.rows, not product.batch) as (batch, first, end),
                self.code.loop(first, end, layout.most_rows) as rows,
            ):
                count = (end - rows.index).min(layout.most_rows)
                self._block(batch, rows.index, count, self.code.constant(0), stage.size(product.panel.extent))
            return
        with segments(stage, stage.first, stage.end, product.panel.extent) as (outer, first, end):
            batch, block = divide(outer, stage.size(layout.blocks))
            row = block * stage.size(layout.block_rows)
            count = (stage.size(layout.rows) - row).min(stage.size(layout.block_rows))
            with self.code.when(count > 0):
                self._block(batch, row, count, first, end)

    def _bytes(self, values: dict[Var, Reg], operand: str, with_offset: bool = False) -> Reg:
        """How far these values of some variables move into an operand."""
        index = getattr(self.product, operand).index
        return (
            Point(self.stage, values).address(index if with_offset else index - index.offset).base
            * self.layout.scalar.bytes
        )

    def _block(self, batch: Reg, first_row: Reg, count: Reg, first_panel: Reg, end_panel: Reg) -> None:
        stage, code, layout, product = self.stage, self.code, self.layout, self.product
        both, size, tile_rows = [product.left.index, product.right.index], layout.scalar.bytes, product.tile.rows
        with code.loop(0, count + (tile_rows - 1)) as each:  # a tile that hangs over the end repeats the last row
            row = unravel(stage, first_row + each.index.min(count - 1), merged(product.rows, both))
            self.offsets[each.index] = self._bytes(row, "left")
        at_batch = unravel(stage, batch, merged(product.batch, both))
        left, right = (
            stage.pointer(getattr(product, side).buffer).offset(self._bytes(at_batch, side, True))
            for side in ("left", "right")
        )

        *outer, run = merged(product.depth, both) or [Span(Var(-1, 1), 1)]
        chunks = sizes.maximum(sizes.ceildiv(run.extent, PANEL_BYTES // (layout.width * size)), 1)
        passes = sizes.maximum(total(outer) * chunks, 1)
        chunk = stage.size(sizes.ceildiv(run.extent, chunks) * sizes.minimum(total(outer), 1))
        more = code.stack(40)
        more[0], more[1] = (stage.size(index.stride(run.var) * size) for index in both)
        # While one panel is in use its tiles prefetch a share of the next each, which follows it in memory.
        is_packed = product.right.index.stride(run.var) == layout.width
        ahead_step = (
            divide(code.constant(layout.width * size * is_packed), (count + (tile_rows - 1)) / tile_rows)[0] + 1
        )
        more[4] = ahead_step = ahead_step.min(2 * LINE)

        with code.loop(first_panel, end_panel) as panel, code.loop(0, stage.size(passes)) as depth_pass:
            window, piece = divide(depth_pass.index, stage.size(chunks))
            at_depth = unravel(stage, window, outer) | {run.var: piece * chunk}
            depth = (stage.size(run.extent) - piece * chunk).min(chunk)
            a, b = (
                left.offset(self._bytes(at_depth, "left")),
                right.offset(self._bytes(at_depth | {product.panel: panel.index}, "right")),
            )
            first_column = panel.index * layout.width
            columns = (stage.size(product.columns) - first_column).min(layout.width)
            more[2] = depth_pass.index
            with code.loop(0, count, tile_rows, [b.offset(depth * (layout.width * size))]) as tile:
                more[3], tile.carry = tile.carry[0], [tile.carry[0].offset(depth * ahead_step)]
                rows = (count - tile.index).min(tile_rows)
                out = (
                    self.tiles
                    if passes == 1
                    else self.tiles.offset((stage.size(passes) > 1).select(tile.index, 0) * layout.width, layout.scalar)
                )
                code.call(
                    self._kernel_for(rows, columns), None, a, self.offsets.offset(tile.index, I64), b, depth, out, more
                )
                with code.when(depth_pass.index + 1 >= stage.size(passes)):
                    self._epilogue(
                        out, batch * stage.size(layout.rows) + first_row + tile.index, rows, first_column, columns
                    )

    def _kernel_for(self, rows: Reg, columns: Reg) -> Reg:
        """The smallest micro-kernel that covers the tile, of the few that are worth compiling."""
        layout, (most_rows, most_vectors) = self.layout, self.product.tile
        if isinstance(layout.rows, int) and not layout.by_rows:
            heights = {min(most_rows, layout.rows), layout.rows % most_rows} - {0} or {1}
        else:
            heights = {most_rows, 4} if layout.by_rows else {most_rows, 4, 2, 1}
        last = sizes.mod(sizes.ceildiv(self.product.columns, layout.lanes), most_vectors)
        tiles = [Tile(height, most_vectors) for height in sorted(heights, reverse=True)]
        tiles += [Tile(max(heights), n) for n in range(most_vectors - 1, 0, -1) if not sizes.differ(last, n)]
        chosen, *others = (
            self.code.address(micro_kernel(self.code.module, layout.scalar, tile, layout.width, self.product.group))
            for tile in tiles
        )
        for tile, address in zip(tiles[1:], others):
            chosen = ((rows <= tile.rows) & (columns <= tile.vectors * layout.lanes)).select(address, chosen)
        return chosen

    def _epilogue(self, tile: Reg, first_row: Reg, rows: Reg, first_column: Reg, columns: Reg) -> None:
        stage, layout, product, nest = self.stage, self.layout, self.product, self.product.epilogue
        *outer, last = merged(nest.variables[: product.epilogue_rows], nest.indices) or [Span(Var(-1, 1), 1)]
        column, lanes = nest.variables[-1], min(layout.lanes, natural_lanes(nest, self.code.target))
        results = [load for load in nest.loads if load.buffer is product.result]
        with (
            segments(stage, first_row, first_row + rows, last.extent, not outer) as (above, start, end),
            self.code.loop(start, end) as row,
        ):
            line = tile.offset(
                (above * stage.size(last.extent) - first_row + row.index) * layout.width - first_column, layout.scalar
            )

            def body(point: Point, _: State) -> State:
                value = self.code.load(line.offset(point.values[column], layout.scalar), layout.scalar, lanes)
                return store_all(point.given(results, [value] * len(results)), nest)

            point = Point(stage, unravel(stage, above, outer) | {last.var: row.index})
            vector_loop(
                point, column, first_column, first_column + columns, lanes, divides(lanes, product.columns), body, []
            )
