"""The tasks and the models, by the names that flags give them.

Each is imported on first use, so --help is quick and only the models that need torch load it.
"""

import pkgutil
from typing import Any

from fourier_beam.models.errors import UsageError

# Classes in tasks/.
TASKS = {
    "binary": "binary:Binary",
    "multiclass": "multiclass:Multiclass",
    "regression": "regression:Regression",
    "count": "count:Count",
    "quantile": "quantile:Quantile",
}
# For each model, its recipes in recipes/ from version 1 on. A checkpoint records the version, and
# goes on with it. So a released recipe never changes what it computes: append a better one.
# A change that only adds parts may instead migrate stored models, and start their new parts blank.
# From version 2 on, a recipe's inputs come from RobustPreparation.
RECIPES = {
    "default": ["default_1:Default", "default.recipe:Default", "default.recipe:Default"],
    "default-1": ["default_1:Default"],
    "fmlp": ["plain:plain", "plain:plain"],
    "fmlp-vector": ["modules:vector"],
    "linear": ["linear:linear", "linear:linear"],
    "kernel": ["kernels:KernelModel"],
    "production": ["modules:ProductionModel"],
    "online": ["plain:plain"],
    "online-3x": ["plain:plain"],
    "time-feature": ["plain:plain"],
    "positional": ["plain:plain"],
    "pluralistic": ["plain:Pluralistic"],
    "calendar": ["plain:plain"],
    "forecast": ["forecast:Forecaster"],
}


def recipe(name: str, version: int) -> Any:
    """A class or a function that takes the model's name and a `Builder`, and gives a `Model`."""
    if not 0 < version <= len(RECIPES[name]):
        raise UsageError(
            f"the checkpoint has version {version} of --model {name}; upgrade fourier-beam"
        )
    return pkgutil.resolve_name(f"fourier_beam.models.recipes.{RECIPES[name][version - 1]}")


def task_class(name: str, forecasts: bool = False) -> Any:
    if not forecasts:
        place = TASKS[name]
    elif name == "count":
        place = "forecast:CountForecast"
    else:
        place = "forecast:Forecast"
    return pkgutil.resolve_name(f"fourier_beam.models.tasks.{place}")
