"""Any kernel with any solver, as scikit-learn estimators."""
