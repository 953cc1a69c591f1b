"""Ops and control flow on arrays, as in `jax.lax`."""

from canter.lax.control import cond, fori_loop, map, scan, stop_gradient, switch, while_loop
from canter.lax.prefix import associative_scan, cumlogsumexp, cummax, cummin, cumprod, cumsum
