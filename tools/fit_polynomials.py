"""Write src/canter/ops/polynomials.py: Chebyshev fits of the lowest degree that meets each tolerance. Needs mpmath."""

import textwrap
from pathlib import Path

from mpmath import mp

mp.dps = 50
SINGLE, DOUBLE = 3e-8, 4e-17
ROOT = mp.findroot(mp.digamma, 1.46)
HEAD = mp.nint(ROOT * 2**23) / 2**23


def inverse_erf(w):
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def scaled_erfc(t):
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def scaled_i1(x):
    return mp.besseli(1, x) * mp.exp(-x)


# Name: what is fitted, the function, its interval, and the tolerance on relative error.
FITS = {
    "ERF_32": ("erf(x) / x, of x^2", lambda s: mp.erf(mp.sqrt(s)) / mp.sqrt(s), 0, 1, SINGLE),
    "ERF_64": ("the same", lambda s: mp.erf(mp.sqrt(s)) / mp.sqrt(s), 0, 1, DOUBLE),
    "ERFC_32": ("(1 + 2x) exp(x^2) erfc(x), of (x - 4) / (x + 4)", scaled_erfc, -1, 0.5, SINGLE),
    "ERFC_64": ("the same", scaled_erfc, -1, 0.75, DOUBLE),
    "ERF_INV_CENTRE_32": ("erf_inv(x) / x, of w = -log(1 - x^2)", inverse_erf, 0, 5, SINGLE),
    "ERF_INV_TAIL_32": ("the same, of sqrt(w)", lambda r: inverse_erf(r * r), 2.125, 4.125, SINGLE),
    "ERF_INV_CENTRE_64": ("the same, of w", inverse_erf, 0, 6.25, DOUBLE),
    "ERF_INV_MIDDLE_64": ("the same, of sqrt(w)", lambda r: inverse_erf(r * r), 2.5, 4, DOUBLE),
    "ERF_INV_TAIL_64": ("the same, of sqrt(w)", lambda r: inverse_erf(r * r), 4, 6.125, DOUBLE),
    "LGAMMA_32": ("lgamma(2 + z) / z, of z", lambda z: mp.loggamma(2 + z) / z, -0.5, 0.5, SINGLE),
    "LGAMMA_64": ("the same", lambda z: mp.loggamma(2 + z) / z, -0.5, 0.5, DOUBLE),
    "DIGAMMA_32": ("digamma(x) / (x - its root), of x", lambda x: mp.digamma(x) / (x - ROOT), 1, 2, SINGLE),
    "DIGAMMA_64": ("the same", lambda x: mp.digamma(x) / (x - ROOT), 1, 2, DOUBLE),
    "I1E_NEAR": ("i1e(x) (1 + x) / x, of x", lambda x: scaled_i1(x) * (1 + x) / x, 0, 4, DOUBLE),
    "I1E_MIDDLE": ("i1e(x), of x", scaled_i1, 4, 8, DOUBLE),
    "I1E_FAR": ("i1e(x) sqrt(x), of 8 / x", lambda t: scaled_i1(8 / t) * mp.sqrt(8 / t), 0, 1, DOUBLE),
}


def fit(function, low, high, tolerance, nodes=48):
    """The interval's centre, and coefficients for powers of the distance from it, highest first."""
    centre, radius = (mp.mpf(low) + high) / 2, (mp.mpf(high) - low) / 2
    angles = [mp.pi * (j + 0.5) / nodes for j in range(nodes)]
    values = [function(centre + radius * mp.cos(angle)) for angle in angles]
    series = [mp.fdot(values, [mp.cos(k * a) for a in angles]) * (2 if k else 1) / nodes for k in range(nodes)]
    count = next(n for n in range(nodes) if sum(map(abs, series[n:])) < tolerance * min(map(abs, values)))
    basis = [[1] + [0] * count, [0, 1] + [0] * (count - 1)]
    while len(basis) < count:
        basis.append([2 * a - b for a, b in zip([0, *basis[-1]], basis[-2])])
    powers = [mp.fdot(series[:count], [row[k] for row in basis]) / radius**k for k in range(count)]
    return float(centre), [float(power) for power in reversed(powers)]


if __name__ == "__main__":
    lines = [
        '"""Fitted by tools/fit_polynomials.py. Each is a centre, then coefficients about it, highest power first.\n',
        f'The relative error of a fit is below {SINGLE} if its name ends in 32, and otherwise below {DOUBLE}.\n"""\n',
        "# fmt: off",
        f"DIGAMMA_ROOT = {float(HEAD)!r}, {float(ROOT - HEAD)!r}  # as a float32 and the rest",
    ]
    for name, (meaning, function, low, high, tolerance) in FITS.items():
        centre, coefficients = fit(function, low, high, tolerance)
        numbers = textwrap.fill(", ".join(map(repr, coefficients)), 116, break_on_hyphens=False)
        lines += [
            f"{name} = {centre}, (  # {meaning}, from {low} to {high}",
            textwrap.indent(numbers, "    ") + ",",
            ")",
        ]
    Path(__file__).parents[1].joinpath("src/canter/ops/polynomials.py").write_text("\n".join(lines) + "\n")
