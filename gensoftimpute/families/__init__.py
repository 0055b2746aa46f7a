"""Distributions of an observation given its natural parameter."""

from gensoftimpute.families.base import Family
from gensoftimpute.families.mixed import FAMILIES, resolve_family
from gensoftimpute.families.multinomial import Multinomial
from gensoftimpute.families.scalar import (
    Bernoulli,
    Binomial,
    Exponential,
    Gaussian,
    NegativeBinomial,
    Poisson,
)

__all__ = [
    "FAMILIES",
    "Bernoulli",
    "Binomial",
    "Exponential",
    "Family",
    "Gaussian",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "resolve_family",
]
