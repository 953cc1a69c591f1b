"""A profile as a table, a Perfetto trace and a web page."""

from __future__ import annotations

import json
import math
from html import escape
from typing import TYPE_CHECKING

from canter.errors import printable

if TYPE_CHECKING:
    from canter.backends.cpu.measuring import Peaks
    from canter.profiler.profile import KernelTime, Profile

COLUMNS = ("ms", "share", "calls", "GFLOP/s", "of peak", "GB/s", "of peak")
MOST_DRAWN = 4000  # spans on the page's timeline; the Perfetto trace has them all


def _figures(kernel: KernelTime, total: float, peaks: Peaks) -> list[str]:
    flops, moved = kernel.flops / kernel.seconds, kernel.bytes / kernel.seconds
    rates = [f"{flops / 1e9:.1f}", f"{flops / peaks.flops:.0%}", f"{moved / 1e9:.1f}", f"{moved / peaks.bytes:.0%}"]
    return [f"{kernel.seconds * 1e3:.3f}", f"{kernel.seconds / total:.1%}", str(kernel.calls), *rates]


def _summary(profile: Profile, peaks: Peaks) -> str:
    total = sum(kernel.seconds for kernel in profile.kernels)
    return (
        f"{total * 1e3:.3f} ms in {len(profile.kernels)} kernels. This machine's measured peaks: {peaks.flops / 1e9:.0f} "
        f"GFLOP/s, and {peaks.bytes / 1e9:.0f} GB/s from main memory, which data in cache can exceed."
        + " The log filled up, so later kernels are missing." * (not profile.is_complete)
    )


def _origin(kernel: KernelTime, most: int) -> str:
    return ", ".join(kernel.sources[:most]) + f" and {len(kernel.sources) - most} more" * (len(kernel.sources) > most)


def table(profile: Profile, peaks: Peaks, most: int | None) -> str:
    total, lines = sum(kernel.seconds for kernel in profile.kernels), ["".join(f"{name:>9}" for name in COLUMNS) + "  kernel"]
    for kernel in profile.kernels[:most]:
        figures = "".join(f"{text:>9}" for text in _figures(kernel, total, peaks))
        lines.append(f"{figures}  {printable(kernel.description)}")
        lines += [f"{' ' * len(figures)}    from {_origin(kernel, 2)}"] * bool(kernel.sources)
    return "\n".join([*lines, _summary(profile, peaks)])


def perfetto(profile: Profile) -> str:
    start = min((span.began for span in profile.spans), default=0)
    threads = {thread: number for number, thread in enumerate(dict.fromkeys(span.thread for span in profile.spans))}
    events = [
        {
            "name": span.name,
            "cat": "kernel" if span.kernel else "annotation",
            "ph": "X",
            "pid": 0,
            "tid": threads[span.thread],
            "ts": (span.began - start) / 1e3,
            "dur": (span.ended - span.began) / 1e3,
            "args": {"from": span.kernel.sources if span.kernel else []},
        }
        for span in profile.spans
    ]
    return json.dumps({"traceEvents": events})


def _colour(kernel: KernelTime | None) -> str:
    return "#8a8f98" if kernel is None else "#2f6fdb" if " by [" in kernel.description else "#e08a1e"


def _timeline(profile: Profile) -> str:
    spans = sorted(profile.spans, key=lambda span: span.began)[:MOST_DRAWN]
    start, end = min((s.began for s in spans), default=0), max((s.ended for s in spans), default=1)
    lanes = {lane: n for n, lane in enumerate(sorted({(s.thread, s.kernel is not None) for s in spans}))}
    scale, height = 1000 / max(end - start, 1), 30 * len(lanes)
    shapes = [
        f'<rect x="{(s.began - start) * scale:.2f}" y="{30 * lanes[s.thread, s.kernel is not None]}" height="26" '
        f'width="{max((s.ended - s.began) * scale - 0.3, 0.2):.2f}" fill="{_colour(s.kernel)}">'
        f"<title>{escape(s.name)}: {(s.ended - s.began) / 1e3:.1f} µs</title></rect>"
        for s in spans
    ]
    ticks = [f'<text x="{x}" y="{height + 14}">{x / scale / 1e6:.3g} ms</text>' for x in range(0, 1000, 200)]
    return f'<svg viewBox="0 0 1000 {height + 20}" role="img" aria-label="Timeline">{"".join(shapes + ticks)}</svg>'


def _roofline(profile: Profile, peaks: Peaks) -> str:
    top = math.ceil(math.log10(peaks.flops / 1e9 * 1.2))

    def place(intensity: float, flops: float) -> tuple[float, float]:
        across, up = (math.log10(intensity) + 2) / 5, (math.log10(flops / 1e9) - top + 4) / 4
        return round(70 + 900 * min(max(across, 0), 1), 1), round(320 - 300 * min(max(up, 0), 1), 1)

    shapes = []
    for power in range(-2, 4):
        x = place(10.0**power, 1)[0]
        shapes.append(f'<path d="M{x} 20V320"/><text x="{x}" y="338" text-anchor="middle">{10.0**power:g}</text>')
    for power in range(top - 4, top + 1):
        y = place(1, 10.0**power * 1e9)[1]
        shapes.append(f'<path d="M70 {y}H970"/><text x="62" y="{y + 4}" text-anchor="end">{10.0**power:g}</text>')
    start = max(0.01, 10.0 ** (top + 5) / peaks.bytes)
    corners = [place(x, min(peaks.flops, x * peaks.bytes)) for x in (start, peaks.flops / peaks.bytes, 1000)]
    shapes.append(f'<polyline points="{" ".join(f"{x},{y}" for x, y in corners)}"/>')
    total = sum(kernel.seconds for kernel in profile.kernels)
    for kernel in (kernel for kernel in profile.kernels if kernel.flops and kernel.bytes):
        x, y = place(kernel.flops / kernel.bytes, kernel.flops / kernel.seconds)
        radius = 3 + 20 * math.sqrt(kernel.seconds / total)
        shapes.append(f'<circle cx="{x}" cy="{y}" r="{radius:.1f}" fill="{_colour(kernel)}"><title>{escape(kernel.description)}</title></circle>')
    shapes.append('<text x="520" y="358" text-anchor="middle">operations for each byte</text><text y="10">GFLOP/s</text>')
    return f'<svg viewBox="0 0 1000 365" role="img" aria-label="Roofline">{"".join(shapes)}</svg>'


_STYLE = """
:root { color-scheme: light dark } body { font: 14px system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
text { font-size: 12px; fill: currentColor } path { stroke: #8884 } circle { opacity: .6 }
polyline { fill: none; stroke: currentColor; stroke-width: 2 } table { border-collapse: collapse }
td, th { padding: 4px 8px; text-align: right; vertical-align: top; border-top: 1px solid #8884; white-space: nowrap }
tr :last-child { text-align: left; white-space: normal; overflow-wrap: anywhere } small { display: block; opacity: .7 }
"""


def page(profile: Profile, peaks: Peaks, title: str) -> str:
    total = sum(kernel.seconds for kernel in profile.kernels)
    rows = [
        "<tr>" + "".join(f"<td>{text}</td>" for text in _figures(kernel, total, peaks))
        + f"<td>{escape(kernel.description)}<small>{escape(_origin(kernel, 6))}</small></td></tr>"
        for kernel in profile.kernels
    ]  # fmt: skip
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>
<h1>{escape(title)}</h1><p>{escape(_summary(profile, peaks))}</p>
<h2>Timeline</h2><p>Blue kernels hold a matrix product, orange ones do not. Point at one for its name.</p>
{_timeline(profile)}
<h2>Roofline</h2><p>A circle's area grows with its kernel's time. The line joins the two peaks.</p>
{_roofline(profile, peaks)}
<h2>Kernels</h2><table><tr>{"".join(f"<th>{name}</th>" for name in (*COLUMNS, "kernel"))}</tr>
{"".join(rows)}</table></html>
"""
