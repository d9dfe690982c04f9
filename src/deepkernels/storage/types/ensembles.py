"""The table models' members, and their calibration."""

from deepkernels.storage.schema import Stored

TYPES = {
    "calibration": Stored("solvers.calibration:Calibration"),
    "text_features": Stored("tables.text:TextFeatures"),
    "view": Stored("tables.views:View"),
    "member": Stored("tables.members:Member"),
    "ensemble": Stored("tables.ensemble:Ensemble"),
    "paper_model": Stored("tables.estimators:PaperModel"),
}
