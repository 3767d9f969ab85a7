"""Markov chain Monte Carlo, with the whole chain in one compiled call."""

from toolkit.mcmc.chain import sample_chain
from toolkit.mcmc.samplers import hmc, mala, metropolis, metropolis_hastings, random_walk

__all__ = ["hmc", "mala", "metropolis", "metropolis_hastings", "random_walk", "sample_chain"]
