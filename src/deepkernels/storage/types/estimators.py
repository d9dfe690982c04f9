"""The estimators, and the parts that all of them share."""

from deepkernels.storage.schema import Stored

# What `estimators/base.py` sets on every classifier, and on every regressor.
CLASSIFIER = "calibration_ classes_ held_out_ held_out_score_"
REGRESSOR = "errors_ flat_target_ held_out_ held_out_score_"

_COLUMNS = "feature_names_in_ n_features_in_"
_KERNEL = f"{_COLUMNS} C_ alpha_ kernel_ machine_ solver_"
_TABLE = f"{_COLUMNS} column_roles_ encoder_ first_rows_ members_ model_ solver_ source_"

TYPES = {
    "linear_solution": Stored("solvers.solutions:Linear"),
    "pairwise_solution": Stored("solvers.solutions:Pairwise"),
    "errors": Stored("solvers.conformal:HeldOutErrors"),
    "machine": Stored("estimators.machine:Machine"),
    "spread": Stored(
        "estimators.machine:PredictiveDeviation",
        upgrades={2: lambda node: node.with_fields(intercept_variance=100.0)},
    ),
    "holdout": Stored("solvers.holdout:Holdout"),
    "held_out_record": Stored("estimators.record:HeldOutRecord"),
    "kernel_classifier": Stored(
        "estimators.kernel:KernelClassifier", fitted=f"{CLASSIFIER} {_KERNEL}"
    ),
    "kernel_regressor": Stored(
        "estimators.kernel:KernelRegressor", fitted=f"{REGRESSOR} {_KERNEL} spread_"
    ),
    "table_source": Stored("tables.files:Source"),
    "ntk_classifier": Stored("tables.estimators:NTKClassifier", fitted=f"{CLASSIFIER} {_TABLE}"),
    "ntk_regressor": Stored(
        "tables.estimators:NTKRegressor", fitted=f"{REGRESSOR} {_TABLE} spread_ spread_view_"
    ),
}
