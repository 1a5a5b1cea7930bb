"""Bayesian ridge regression with residuals that are correlated over hours and over whole days."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from portfolio.core.timeseries import BoolArray, FloatArray

AUTOCORRELATION_HOURS = 2.0  # the time constant of the autocorrelated residual
INDEPENDENT_HOURS = 2.0  # the amount of data that counts as one observation of the weights
MAX_EFFECTIVE_OBSERVATIONS = 60  # per mode: model error does not average out, so the prior keeps some weight
HUBER_THRESHOLD = 2.0  # standard deviations beyond which a residual is down-weighted
REWEIGHTING_ITERATIONS = 3
PRIOR_DAYS = 1.5  # the weight of the prior daily standard deviation, in observed days
PRIOR_HOURS = 4  # the same for the autocorrelated standard deviation, in observed hours
STUDENT_T_DOF = 4.0  # heavy tails, so that one abnormal day does not widen the band of all days
STD_PER_MEAN_ABSOLUTE_ERROR = 1.25  # of a normal distribution
SECOND_DIFFERENCE_MEAN = 1.95  # the mean absolute second difference of white noise with σ = 1


@dataclass(frozen=True)
class TrainingData:
    """The blocks of one day in which one relation applies. Every array has one row per block."""

    hours: FloatArray  # midpoints, in hours since the epoch
    duration_hours: FloatArray
    features: FloatArray  # block × weight
    target: FloatArray  # the reading minus the relation's physical base value
    mode: NDArray[np.int64]
    scale: FloatArray  # multiplies the residual standard deviation


@dataclass(frozen=True)
class Ridge:
    weights: FloatArray
    covariance: FloatArray  # of the weights; it widens the band outside the baseline's conditions

    def compute_residuals(self, data: TrainingData) -> FloatArray:
        return data.target - data.features @ self.weights

    def compute_prediction_variance(self, features: FloatArray) -> FloatArray:
        return ((features @ self.covariance) * features).sum(axis=1)


@dataclass(frozen=True)
class ResidualNoise:
    """Standard deviations of the residual's three components on held-out days, with one element per mode."""

    daily_std: FloatArray  # constant over a day
    autocorrelated_std: FloatArray
    white_std: FloatArray  # independent from block to block


def fit_ridge(
    days: Sequence[TrainingData], prior_std: FloatArray, prior_daily_std: FloatArray
) -> tuple[Ridge, list[Ridge]]:
    """Fit by iteratively reweighted least squares. Return the fit to all days and each leave-one-day-out fit.

    `prior_std` has one element per weight, and `prior_daily_std` one per mode, in the target's units.
    """
    std = prior_daily_std * 1.5  # the initial total, with the autocorrelated and white components
    robust_weights: list[FloatArray] = [np.ones(len(day.hours)) for day in days]
    modes = np.concatenate([day.mode for day in days])
    hours_by_mode = np.bincount(modes, np.concatenate([day.duration_hours for day in days]), len(std))
    hours_per_observation = np.maximum(INDEPENDENT_HOURS, hours_by_mode / MAX_EFFECTIVE_OBSERVATIONS)
    for _ in range(REWEIGHTING_ITERATIONS):
        weights = [
            robust * day.duration_hours / hours_per_observation[day.mode] / (std[day.mode] * day.scale) ** 2
            for day, robust in zip(days, robust_weights, strict=True)
        ]
        grams = np.array([day.features.T * w @ day.features for day, w in zip(days, weights, strict=True)])
        moments = np.array([day.target * w @ day.features for day, w in zip(days, weights, strict=True)])
        precision = grams.sum(axis=0) + np.diag(prior_std**-2.0)
        ridge = _solve_ridge(precision, moments.sum(axis=0))
        errors = [abs(ridge.compute_residuals(day)) / day.scale for day in days]
        all_errors = np.concatenate(errors)
        observed_std = [
            STD_PER_MEAN_ABSOLUTE_ERROR * all_errors[modes == mode].mean()
            if (modes == mode).sum() > 10
            else s
            for mode, s in enumerate(std)
        ]
        std = np.hypot(observed_std, prior_daily_std / 2)
        robust_weights = [
            1 / np.maximum(error / (HUBER_THRESHOLD * std[day.mode]), 1)
            for day, error in zip(days, errors, strict=True)
        ]
    return ridge, [
        _solve_ridge(precision - gram, moments.sum(axis=0) - moment)
        for gram, moment in zip(grams, moments, strict=True)
    ]


def _solve_ridge(precision: FloatArray, moment: FloatArray) -> Ridge:
    covariance = np.linalg.inv(precision)
    return Ridge(covariance @ moment, covariance)


def fit_noise(
    days: Sequence[TrainingData], held_out_fits: Sequence[Ridge], prior_daily_std: FloatArray
) -> ResidualNoise:
    """Estimate the residual components from each day's residuals under the fit that excludes that day."""
    daily, autocorrelated, white = prior_daily_std.copy(), prior_daily_std.copy(), prior_daily_std / 3
    for mode, prior in enumerate(prior_daily_std):
        pairs = [(_select_rows(d, d.mode == mode), fit) for d, fit in zip(days, held_out_fits, strict=True)]
        pairs = [(day, fit) for day, fit in pairs if len(day.hours) > 1]
        if not pairs:
            continue
        residuals = [fit.compute_residuals(day) / day.scale for day, fit in pairs]
        hours = np.array([day.duration_hours.sum() for day, _ in pairs])
        mean_ratio = _compute_mean_variance_ratio(hours)
        curvature = np.concatenate([np.diff(residual, 2) for residual in residuals])
        white[mode] = (abs(curvature).sum() / SECOND_DIFFERENCE_MEAN + white[mode]) / (len(curvature) + 1)
        # Variation about a day's mean is the autocorrelated component; the means give the daily component.
        variances = np.array([max(r.var() - white[mode] ** 2, r.var() / 8) for r in residuals])
        variances /= 1 - mean_ratio
        variances = np.minimum(variances, 6 * np.median(variances))  # limits the effect of abnormal days
        pooled_variance = (variances @ hours + PRIOR_HOURS * prior**2) / (hours.sum() + PRIOR_HOURS)
        autocorrelated[mode] = np.sqrt(pooled_variance)
        explained_variance = autocorrelated[mode] ** 2 * mean_ratio + [
            fit.compute_prediction_variance((day.features / day.scale[:, None]).mean(0, keepdims=True))[0]
            for day, fit in pairs
        ]
        daily[mode] = _estimate_daily_std(np.array([r.mean() for r in residuals]), explained_variance, prior)
    return ResidualNoise(daily, autocorrelated, white)


def _select_rows(data: TrainingData, mask: BoolArray) -> TrainingData:
    return replace(data, **{name: values[mask] for name, values in vars(data).items()})


def _compute_mean_variance_ratio(hours: FloatArray) -> FloatArray:
    """Return the variance of an AR(1) process's mean over `hours`, divided by the process variance."""
    x = hours / AUTOCORRELATION_HOURS
    return 2 * (x - 1 + np.exp(-x)) / x**2


def _estimate_daily_std(daily_means: FloatArray, explained_variance: FloatArray, prior_std: float) -> float:
    """Return the maximum a posteriori standard deviation under a Student t likelihood."""
    # The grid starts at 0.4 × the prior, since no baseline covers a year's operating conditions.
    candidates = prior_std * np.geomspace(0.4, 30, 60)
    variance = candidates[:, None] ** 2 + explained_variance
    tail = (STUDENT_T_DOF + 1) * np.log1p(daily_means**2 / variance / STUDENT_T_DOF)
    negative_log_likelihood = (np.log(variance) + tail).sum(axis=1)
    negative_log_prior = PRIOR_DAYS * (np.log(candidates**2) + (prior_std / candidates) ** 2)
    return float(candidates[(negative_log_likelihood + negative_log_prior).argmin()])
