"""The estimators, and the parts that all of them share."""

from deepkernels.storage.schema import Stored

TYPES = {
    "linear_solution": Stored("solvers.problem:Linear"),
    "pairwise_solution": Stored("solvers.problem:Pairwise"),
    "errors": Stored("solvers.conformal:HeldOutErrors"),
    "machine": Stored("estimators.machine:Machine"),
    "spread": Stored("estimators.machine:PredictiveDeviation"),
    "kernel_classifier": Stored(
        "estimators.kernel:KernelClassifier",
        fitted="C_ alpha_ calibration_ classes_ feature_names_in_ held_out_score_ kernel_ "
        "machine_ n_features_in_ solver_",
    ),
    "kernel_regressor": Stored(
        "estimators.kernel:KernelRegressor",
        fitted="C_ alpha_ errors_ feature_names_in_ flat_target_ held_out_score_ kernel_ "
        "machine_ n_features_in_ solver_ spread_",
    ),
    "table_source": Stored("tables.files:Source"),
    "ntk_classifier": Stored(
        "tables.estimators:NTKClassifier",
        fitted="calibration_ classes_ column_roles_ encoder_ feature_names_in_ held_out_score_ "
        "members_ model_ n_features_in_ solver_ source_",
    ),
    "ntk_regressor": Stored(
        "tables.estimators:NTKRegressor",
        fitted="column_roles_ encoder_ errors_ feature_names_in_ flat_target_ held_out_score_ "
        "members_ model_ n_features_in_ solver_ source_ spread_ spread_view_",
    ),
}
