"""Draw lines of `name ratio` from standard input as an SVG bar chart on standard output. The rest of a line is ignored.

python benchmarks/run.py | python benchmarks/chart.py > chart.svg
"""

import argparse
import html
import math
import sys

ROW, PLOT, MARGIN, TOP, LETTER = 20, 480, 48, 36, 7  # pixels; a letter's width is an estimate
WIN, LOSS, GRID, INK = "#2a6fb0", "#c8553d", "#dddddd", "#222222"


def text(x, y, words, anchor="middle"):
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{html.escape(words)}</text>'


def chart(rows, title):
    """Bars start at 1 on a scale of powers of two, so that a win and a loss by the same factor are equally long."""
    powers = [math.log2(ratio) for _, ratio in rows]
    low, high = math.floor(min(-1, *powers)), math.ceil(max(1, *powers))
    labels = LETTER * max(len(name) for name, _ in rows) + 8
    width, bottom = labels + PLOT + 2 * MARGIN, TOP + ROW * len(rows)

    def place(power):
        return labels + MARGIN + PLOT * (power - low) / (high - low)

    def rule(power, colour):
        return f'<path d="M{place(power):.1f} {TOP}V{bottom}" stroke="{colour}"/>'

    parts = [f'<rect width="{width}" height="{bottom + 28}" fill="white"/>', text(width / 2, 20, title)]
    for power in range(low, high + 1):
        parts += [rule(power, GRID), text(place(power), bottom + 16, f"{2**power:g}")]
    for row, ((name, ratio), power) in enumerate(zip(rows, powers)):
        y, (left, right) = TOP + ROW * row, sorted((place(0), place(power)))
        colour, x, anchor = (WIN, right + 4, "start") if ratio >= 1 else (LOSS, left - 4, "end")
        parts.append(f'<rect x="{left:.1f}" y="{y + 3}" width="{right - left:.1f}" height="14" fill="{colour}"/>')
        parts += [text(labels, y + 14, name, "end"), text(x, y + 14, f"{ratio:.2f}", anchor)]
    style = f'font-family="sans-serif" font-size="12" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 28}" {style}>'
    return "\n".join([opening, *parts, rule(0, INK), "</svg>"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--title", default="The peer's cost over canter's: above 1, canter wins")
    title = parser.parse_args().title
    try:
        rows = [(name, float(ratio)) for name, ratio, *_ in filter(None, map(str.split, sys.stdin))]
    except ValueError:
        rows = []
    if not rows or not all(0 < ratio < math.inf for _, ratio in rows):
        parser.error("expected lines that each start with a name and a positive ratio")
    print(chart(rows, title))


if __name__ == "__main__":
    main()
