"""Finite networks and their input stages."""

from deepkernels.storage.schema import Stored
from deepkernels.storage.types.estimators import CLASSIFIER

TYPES = {
    "image_preprocessor": Stored(
        "preprocessing.stages:ImagePreprocessor", fitted="matrix_ mean_ shape_"
    ),
    "filters": Stored("networks.network:Filters"),
    "ckn": Stored(
        "networks.unsupervised:CKN", fitted="filters_ input_scale_ preprocessor_ sketches_"
    ),
    "ckn_classifier": Stored(
        "networks.supervised:CKNClassifier",
        fitted=f"{CLASSIFIER} epochs_ filters_ history_ input_scale_ "
        "preprocessor_ regularization_ solution_",
    ),
    "fast_ckn_classifier": Stored(
        "networks.fast:FastCKNClassifier",
        fitted=f"{CLASSIFIER} filters_ history_ input_scale_ mirror_ preprocessor_ solution_",
    ),
    "wide_ckn_classifier": Stored(
        "networks.wide:WideCKNClassifier",
        fitted=f"{CLASSIFIER} filters_ input_scale_ others_ power_ "
        "preprocessor_ regularization_ solution_",
    ),
    "finite_classifier": Stored(
        "networks.finite:FiniteNetworkClassifier",
        fitted="classes_ feature_names_in_ n_features_in_ n_iter_ statistics_ weights_",
    ),
}
