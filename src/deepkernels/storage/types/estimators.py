"""The estimators, and the parts that all of them share."""

import numpy as np

from deepkernels.storage.schema import Node, Stored

# What `estimators/base.py` sets on every classifier, and on every regressor.
CLASSIFIER = "calibration_ classes_ held_out_ held_out_score_"
REGRESSOR = "error_scale_ errors_ flat_target_ held_out_ held_out_score_ range_"

_COLUMNS = "feature_names_in_ n_features_in_"
_KERNEL = f"{_COLUMNS} C_ alpha_ kernel_ machine_ solver_"
_TABLE = (
    f"{_COLUMNS} column_roles_ encoder_ feature_importances_ first_rows_ members_ model_ "
    "profile_ sample_names_ solver_ source_"
)


def _with_constant_noise(regressor: Node) -> Node:
    """Version 1 had one noise level for all samples, and no limits on the target."""
    if "errors_" not in regressor.fields:
        return regressor
    zeros = np.zeros(regressor.fields["errors_"].fields["ratios"].shape[1])
    return regressor.with_fields(
        error_scale_=Node("error_scale", {"floors": zeros, "levels": []}),
        range_=Node("target_range", {"lower": zeros - np.inf, "upper": zeros + np.inf}),
    )


def _without_profile(estimator: Node) -> Node:
    """Version 1 did not describe the training rows, so new ones cannot be checked for shift."""
    return estimator.with_fields(profile_=None) if "encoder_" in estimator.fields else estimator


TYPES = {
    "linear_solution": Stored("solvers.solutions:Linear"),
    "pairwise_solution": Stored("solvers.solutions:Pairwise"),
    "errors": Stored("solvers.conformal:HeldOutErrors"),
    "machine": Stored("estimators.machine:Machine"),
    "spread": Stored(
        "estimators.machine:PredictiveDeviation",
        upgrades={2: lambda node: node.with_fields(intercept_variance=100.0)},
    ),
    "error_scale": Stored("estimators.error_model:ErrorScale"),
    "noise_level": Stored("solvers.noise:NoiseLevel"),
    "target_range": Stored("estimators.target_range:TargetRange"),
    "precomputed_kernel": Stored("estimators.foreign_kernels:Precomputed"),
    "holdout": Stored("solvers.holdout:Holdout"),
    "held_out_record": Stored("estimators.record:HeldOutRecord"),
    "kernel_classifier": Stored(
        "estimators.kernel:KernelClassifier", fitted=f"{CLASSIFIER} {_KERNEL}"
    ),
    "kernel_regressor": Stored(
        "estimators.kernel:KernelRegressor",
        fitted=f"{REGRESSOR} {_KERNEL} spread_",
        upgrades={2: _with_constant_noise},
    ),
    "training_profile": Stored("tables.shift:TrainingProfile"),
    "column_ranges": Stored("tables.ranges:Ranges"),
    "table_source": Stored("tables.files:Source"),
    "ntk_classifier": Stored(
        "tables.estimators:NTKClassifier",
        fitted=f"{CLASSIFIER} {_TABLE}",
        upgrades={2: _without_profile},
    ),
    "ntk_regressor": Stored(
        "tables.estimators:NTKRegressor",
        fitted=f"{REGRESSOR} {_TABLE} spread_ spread_view_",
        upgrades={2: lambda node: _without_profile(_with_constant_noise(node))},
    ),
}
