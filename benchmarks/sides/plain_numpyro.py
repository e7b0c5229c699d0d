"""eigm's models and priors written plainly in NumPyro: a padded scan, autodiff and the default NUTS.

There is one chain to a core, and as many iterations of warm-up as of sampling, as in NumPyro's examples.
"""

import os
import time

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.nn import sigmoid
from numpyro.infer import MCMC, NUTS

CHAINS = os.cpu_count()
numpyro.set_host_device_count(CHAINS)


def _timed(model, iterations, *data):
    def run():
        began = time.perf_counter()
        mcmc = MCMC(
            NUTS(model), num_warmup=iterations, num_samples=iterations, num_chains=CHAINS, progress_bar=False
        )
        mcmc.run(jax.random.key(0), *data)
        draws = jax.device_get(mcmc.get_samples(group_by_chain=True))
        seconds = time.perf_counter() - began
        # Like eigm's figure, this one is over the population's parameters.
        columns = [
            column
            for name, each in draws.items()
            if not name.endswith("_z") and name != "ability"
            for column in np.moveaxis(each.reshape(CHAINS, iterations, -1), 2, 0)
        ]
        size = float(min(arviz.ess(column) for column in columns))
        return {"seconds": seconds / size, "check": size}

    return run


def _standard(name, count):
    return numpyro.sample(f"{name}_z", dist.Normal().expand([count]))


def _pooled(name, centre, skills):
    mean = numpyro.sample(f"{name}_mean", dist.Normal(centre, 1.5))
    spread = numpyro.sample(f"{name}_sd", dist.LogNormal(0, 0.6))
    return numpyro.deterministic(name, mean + spread * _standard(name, skills))


def _kt_irt(learner, skill, item, y, seen):
    centres = {"prior": 0.0, "learn": -1.7, "forget": -3.0, "c0": 0.0, "gap": np.log(1.8)}
    prior, learn, forget, c0, gap = (_pooled(*each, skill.max() + 1)[skill] for each in centres.items())
    ability = numpyro.sample("sd", dist.LogNormal(0, 0.7)) * _standard("ability", learner.max() + 1)
    spread = numpyro.sample("difficulty_sd", dist.LogNormal(0, 0.7))
    difficulty = numpyro.deterministic("difficulty", spread * _standard("difficulty", item.max() + 1))
    logit, sign = ability[learner] + c0 - difficulty[item], 2 * y - 1
    learn, forget = sigmoid(learn), sigmoid(forget)

    def step(mastery, likelihoods):
        unmastered, mastered = likelihoods
        total = mastery * mastered + (1 - mastery) * unmastered
        after = mastery * mastered / total
        return after * (1 - forget) + (1 - after) * learn, jnp.log(total)

    terms = jax.lax.scan(
        step, sigmoid(prior), (sigmoid(sign * logit), sigmoid(sign * (logit + jnp.exp(gap))))
    )[1]
    numpyro.factor("answers", jnp.where(seen, terms, 0).sum())


def kt_irt(frame, iterations):
    codes = {name: pd.factorize(frame[name])[0] for name in ("student", "skill", "item")}
    sequences = frame.groupby(["student", "skill"])
    place, sequence = sequences.cumcount().to_numpy(), sequences.ngroup().to_numpy()
    learner, skill = np.zeros((2, sequence.max() + 1), int)
    learner[sequence], skill[sequence] = codes["student"], codes["skill"]
    item, y, seen = np.zeros((3, place.max() + 1, len(skill)), int)
    item[place, sequence], y[place, sequence], seen[place, sequence] = codes["item"], frame["correct"], 1
    return _timed(lambda: _kt_irt(learner, skill, item, y, seen), iterations)


def _glmm(difficulty, y):
    # With 50 answers a learner, centred abilities mix better than non-centred ones.
    line = jnp.polyval(jnp.polyfit(t := jnp.arange(float(y.shape[1])), difficulty.mean(axis=0), 1), t)
    mean = numpyro.sample("mean", dist.Normal(line, 2.5))
    ability = numpyro.sample(
        "ability", dist.Normal(0, numpyro.sample("sd", dist.LogNormal())).expand([len(y)])
    )
    numpyro.sample("answers", dist.Bernoulli(logits=mean + ability[:, None] - difficulty), obs=y)


def glmm(frame, iterations):
    wide = (frame.pivot(index="learner", columns="order", values=name) for name in ("difficulty", "correct"))
    return _timed(_glmm, iterations, *(jnp.asarray(each.to_numpy()) for each in wide))
