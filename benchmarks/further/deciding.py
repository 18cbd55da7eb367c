"""Loops that decide as they go. Their ports have each branch rewritten by hand, as a mask."""

import math

import numpy as np

from benchmarks.further.program import Program, seeded


def battery(hours=4000):
    rng = seeded("battery")
    prices = 50 + 20 * np.sin(np.arange(hours) * np.pi / 12) + rng.normal(0, 8, hours)

    def f(x):
        cheap, dear, rate, size, efficiency = x
        charge, profit = 1.0, 0.0
        for price in prices:
            if price < cheap and charge < size:
                bought = min(rate * (cheap - price), size - charge)
                charge += efficiency * bought
                profit -= price * bought
            elif price > dear:
                sold = min(rate * (price - dear), charge)
                charge -= sold
                profit += price * sold
            charge *= 0.999
        return profit / hours

    def port(k, x):
        cheap, dear, rate, size, efficiency = x

        def step(charge, price):
            buys = (price < cheap) & (charge < size)
            bought = k.np.where(buys, k.np.minimum(rate * (cheap - price), size - charge), 0.0)
            sold = k.np.where(price > dear, k.np.minimum(rate * (price - dear), charge), 0.0)
            return 0.999 * (charge + efficiency * bought - sold), price * (sold - bought)

        return k.scan(step, 1.0, prices)[1].mean()

    return Program(f, np.array([42.0, 58.0, 0.1, 9.0, 0.9]), port)


def lockdowns(days=1500):
    cases = seeded("lockdowns").uniform(0, 0.02, days)

    def f(x):
        contact, recovery, reduction, waning = x
        susceptible, infected, is_locked, loss = 0.99, 0.01, False, 0.0
        for seen in cases:
            if infected > 0.03:
                is_locked = True
            elif infected < 0.008:
                is_locked = False
            new = (contact * reduction if is_locked else contact) * susceptible * infected
            susceptible += waning * (1 - susceptible - infected) - new
            infected += new - recovery * infected
            loss += (infected - seen) ** 2
        return loss

    def port(k, x):
        contact, recovery, reduction, waning = x

        def step(state, _):
            susceptible, infected, is_locked = state
            is_locked = (infected > 0.03) | (is_locked & (infected >= 0.008))
            new = k.np.where(is_locked, contact * reduction, contact) * susceptible * infected
            susceptible += waning * (1 - susceptible - infected) - new
            infected += new - recovery * infected
            return (susceptible, infected, is_locked), infected

        return ((k.scan(step, (0.99, 0.01, False), cases)[1] - cases) ** 2).sum()

    return Program(f, np.array([0.3, 0.1, 0.2, 0.02]), port)


def pipe_friction(n=800):
    rng = seeded("pipe_friction")
    reynolds, measured = 10 ** rng.uniform(2.8, 6.5, n), rng.uniform(0.01, 0.06, n)

    def friction(number, roughness, constant):
        if number < 2300:
            return 64 / number
        root = 7.0
        while True:
            better = -2 * math.log10(roughness / 3.7 + constant * root / number)
            if abs(better - root) < 1e-11:
                return 1 / better**2
            root = better

    def f(x):
        loss = 0.0
        for number, seen in zip(reynolds, measured, strict=True):
            loss += (friction(number, x[0], x[1]) - seen) ** 2
        return loss

    def port(k, x):
        root = 7.0
        for _ in range(16):
            root = -2 * k.np.log10(x[0] / 3.7 + x[1] * root / reynolds)
        return ((k.np.where(reynolds < 2300, 64 / reynolds, 1 / root**2) - measured) ** 2).sum()

    return Program(f, np.array([1e-3, 2.51]), port)


def plasticity(steps=1500):
    strains = 0.01 * np.sin(np.arange(steps) / 20) * np.linspace(0.2, 1, steps)

    def f(x):
        stiffness, strength, saturation, speed = x
        plastic, worked, stresses = 0.0, 0.0, []
        for strain in strains:
            stress = stiffness * (strain - plastic)
            excess = abs(stress) - strength - saturation * (1 - math.exp(-speed * worked))
            if excess > 0:
                slip = 0.0
                while abs(excess) > 1e-10:
                    decay = saturation * math.exp(-speed * (worked + slip))
                    slip += excess / (stiffness + speed * decay)
                    hardening = saturation * (1 - math.exp(-speed * (worked + slip)))
                    excess = abs(stress) - stiffness * slip - strength - hardening
                plastic += slip if stress > 0 else -slip
                worked += slip
            stresses.append(stiffness * (strain - plastic))
        return np.mean(np.array(stresses) ** 2)

    def port(k, x):
        stiffness, strength, saturation, speed = x

        def step(state, strain):
            plastic, worked = state
            stress, slip = stiffness * (strain - plastic), 0.0
            for _ in range(3):
                decay = saturation * k.np.exp(-speed * (worked + slip))
                excess = abs(stress) - stiffness * slip - strength - saturation + decay
                slip = k.np.maximum(slip + excess / (stiffness + speed * decay), 0.0)
            plastic += k.np.sign(stress) * slip
            return (plastic, worked + slip), stiffness * (strain - plastic)

        return (k.scan(step, (0.0, 0.0), strains)[1] ** 2).mean()

    return Program(f, np.array([200.0, 0.4, 0.3, 20.0]), port)


def assay(n=6000):
    rng = seeded("assay")
    doses, responses = rng.uniform(0, 10, n), rng.normal(2, 1.5, n)
    responses[rng.random(n) < 0.1] = np.nan

    def f(x):
        threshold, slope, plateau, spread = x
        total = 0.0
        for i, response in enumerate(responses):
            if math.isnan(response):
                continue
            mean = 0.0 if doses[i] < threshold else min(slope * (doses[i] - threshold), plateau)
            if 0 < response < 4:
                total += 0.5 * ((response - mean) / spread) ** 2 + math.log(spread)
            else:
                z = (mean if response <= 0 else 4 - mean) / spread
                total += math.log1p(math.exp(1.7 * z))
        return total

    def port(k, x):
        threshold, slope, plateau, spread = x
        inside, outside = (responses > 0) & (responses < 4), (responses <= 0) | (responses >= 4)
        seen, cut = (
            k.np.clip(slope * (doses[m] - threshold), 0, plateau) for m in (inside, outside)
        )
        z = k.np.where(responses[outside] <= 0, cut, 4 - cut) / spread
        misfit = 0.5 * (((responses[inside] - seen) / spread) ** 2).sum()
        return misfit + inside.sum() * k.np.log(spread) + k.np.log1p(k.np.exp(1.7 * z)).sum()

    return Program(f, np.array([2.0, 0.6, 3.1, 1.4]), port)


def retirement(lives=300, years=40):
    returns = seeded("retirement").normal(0.04, 0.15, (lives, years))

    def f(x):
        wealth_at_start, spending, share = x
        utility = 0.0
        for life in returns:
            wealth = wealth_at_start
            for year, gain in enumerate(life):
                wealth = (wealth - spending) * (1.01 + share * gain)
                if wealth < spending:
                    break
                utility += 0.97**year * math.log(spending + 0.02 * wealth)
            else:
                utility += 0.1 * math.sqrt(wealth)
        return utility / lives

    def port(k, x):
        wealth_at_start, spending, share = x

        def step(state, gains):
            wealth = (state[0] - spending) * (1.01 + share * gains)
            solvent = state[1] & (wealth >= spending)
            wealth = k.np.where(solvent, wealth, 1.0)
            return (wealth, solvent), (solvent * k.np.log(spending + 0.02 * wealth)).sum()

        first = k.np.full(lives, wealth_at_start), k.np.ones(lives, bool)
        (wealth, solvent), yearly = k.scan(step, first, returns.T)
        return (yearly @ 0.97 ** np.arange(years) + 0.1 * (solvent * wealth**0.5).sum()) / lives

    return Program(f, np.array([100.0, 4.0, 0.6]), port)


def spillway(steps=3000, knots=24):
    rng = seeded("spillway")
    inflows, gauged = rng.gamma(2.0, 1.5, steps), rng.uniform(2, 9, steps)

    def f(x):
        level, loss = 3.3, 0.0
        for t in range(steps):
            knot = min(math.floor(level), knots - 2)
            part = level - knot
            level += 0.2 * (inflows[t] - (1 - part) * x[knot] - part * x[knot + 1])
            loss += abs(level - gauged[t])
        return loss / steps

    def port(k, x):
        def step(level, inflow):
            knot = k.np.minimum(level.astype(int), knots - 2)
            part = level - knot
            level += 0.2 * (inflow - (1 - part) * x[knot] - part * x[knot + 1])
            return level, level

        return abs(k.scan(step, k.np.array(3.3), inflows)[1] - gauged).mean()

    return Program(f, 0.25 * np.arange(knots) ** 1.5 + 0.01, port)


def knowledge_tracing(answers=10_000, skills=60):
    rng = seeded("knowledge_tracing")
    asked, was_right = rng.integers(skills, size=answers), rng.random(answers) < 0.7

    def f(x):
        prior, learning, slip, guess, forgetting = x
        known, total = np.full(skills, prior), 0.0
        for skill, is_right in zip(asked, was_right, strict=True):
            p = known[skill]
            if is_right:
                chance = p * (1 - slip) + (1 - p) * guess
                p = p * (1 - slip) / chance
            else:
                chance = p * slip + (1 - p) * (1 - guess)
                p = p * slip / chance
            known[skill] = p * (1 - forgetting) + (1 - p) * learning
            total -= math.log(chance)
        return total

    def port(k, x):
        prior, learning, slip, guess, forgetting = x

        def step(known, row):
            skill, if_known, if_not = row
            chance = known[skill] * if_known + (1 - known[skill]) * if_not
            p = known[skill] * if_known / chance
            return known.at[skill].set(p * (1 - forgetting) + (1 - p) * learning), chance

        rows = asked, k.np.where(was_right, 1 - slip, slip), k.np.where(was_right, guess, 1 - guess)
        return -k.np.log(k.scan(step, k.np.full(skills, prior), rows)[1]).sum()

    return Program(f, np.array([0.3, 0.15, 0.1, 0.25, 0.05]), port)


PROGRAMS = [
    *(battery, lockdowns, pipe_friction, plasticity),
    *(assay, retirement, spillway, knowledge_tracing),
]
