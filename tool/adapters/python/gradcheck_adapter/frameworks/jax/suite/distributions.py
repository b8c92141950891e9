"""Densities and distribution functions, in the point and the parameters."""

import calls

GRADCHECK_OPS = {
    **calls.plain("jax.scipy.stats.norm", "logpdf pdf cdf logcdf sf ppf"),
    **calls.plain("jax.scipy.stats.cauchy", "logpdf pdf cdf sf ppf"),
    **calls.plain("jax.scipy.stats.logistic", "logpdf pdf cdf sf ppf"),
    **calls.plain("jax.scipy.stats.laplace", "logpdf pdf cdf"),
    **calls.plain("jax.scipy.stats.gumbel_l", "logpdf cdf"),
    **calls.plain("jax.scipy.stats.gumbel_r", "logpdf cdf"),
    **calls.plain("jax.scipy.stats.uniform", "ppf logpdf cdf"),
    **calls.plain("jax.scipy.stats.expon", "ppf logpdf pdf cdf"),
    **calls.plain("jax.scipy.stats.gamma", "logpdf"),
    **calls.plain("jax.scipy.stats.chi2", "logpdf"),
    **calls.plain("jax.scipy.stats.pareto", "logpdf cdf"),
    **calls.plain("jax.scipy.stats.t", "logpdf"),
    **calls.plain("jax.scipy.stats.gennorm", "logpdf"),
    **calls.plain("jax.scipy.stats.vonmises", "logpdf"),
    **calls.plain("jax.scipy.stats.beta", "logpdf"),
    **calls.plain("jax.scipy.stats.poisson", "logpmf pmf"),
    **calls.plain("jax.scipy.stats.bernoulli", "logpmf"),
    **calls.plain("jax.scipy.stats.geom", "logpmf"),
    **calls.plain("jax.scipy.stats.binom", "logpmf"),
    **calls.plain("jax.scipy.stats.nbinom", "logpmf"),
}
