"""Fit the rates of a predator-prey model to noisy counts, by differentiating through its solver.

    python examples/fit_ode.py

`scan` runs the solver and the optimiser, and `vmap` runs several first guesses at once, all as one compiled program.
"""

import canter as ct
import canter.numpy as cnp

TRUE_RATES = (1.1, 0.4, 0.1, 0.4)
START, STEP, STEPS = (10.0, 5.0), 0.25, 40


def slope(state, rates):
    """The Lotka-Volterra equations, for the logarithms of the two populations."""
    (prey, predators), (birth, predation, growth, death) = cnp.exp(state), rates
    return cnp.stack([birth - predation * predators, growth * prey - death])


def trajectory(rates):
    def runge_kutta(state, _):
        a = slope(state, rates)
        b = slope(state + STEP / 2 * a, rates)
        c = slope(state + STEP / 2 * b, rates)
        d = slope(state + STEP * c, rates)
        state = state + STEP / 6 * (a + 2 * b + 2 * c + d)
        return state, state

    return ct.lax.scan(runge_kutta, cnp.log(cnp.array(START)), length=STEPS)[1]


def fit(log_rates, observed, steps=600):
    """The rates that Adam reaches from one guess, and their mean squared error."""
    optimiser = ct.optim.adam(ct.optim.cosine_decay_schedule(0.1, steps), b2=0.99)

    def loss(log_rates):
        return cnp.mean((trajectory(cnp.exp(log_rates)) - observed) ** 2)

    def improve(carry, _):
        log_rates, state = carry
        error, gradient = ct.value_and_grad(loss)(log_rates)
        updates, state = optimiser.update(gradient, state)
        return (ct.optim.apply_updates(log_rates, updates), state), error

    (log_rates, _), errors = ct.lax.scan(improve, (log_rates, optimiser.init(log_rates)), length=steps)
    return cnp.exp(log_rates), errors[-1]


def main():
    noise, guesses = ct.random.split(ct.random.key(0))
    observed = trajectory(cnp.array(TRUE_RATES)) + 0.03 * ct.random.normal(noise, (STEPS, 2))
    guesses = ct.random.uniform(guesses, (8, 4), minval=-2.5, maxval=0.0)
    rates, errors = ct.jit(ct.vmap(fit, in_axes=(0, None)))(guesses, observed)
    best = cnp.nanargmin(errors)
    print(f"true rates    {TRUE_RATES}")
    print(f"fitted rates  {tuple(round(rate, 3) for rate in rates[best].tolist())}, error {errors[best]:.4f}")
    return rates[best]


if __name__ == "__main__":
    main()
