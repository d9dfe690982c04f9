"""The image estimators and their members."""

from deepkernels.storage.schema import Stored

TYPES = {
    "staged_kernel": Stored("images.from_scratch:StagedKernel"),
    "ckn_image_model": Stored("images.from_scratch:CKNModel"),
    "backbone_identity": Stored("images.backbone:Identity"),
    "pretrained_model": Stored("images.pretrained:PretrainedModel"),
    "image_classifier": Stored(
        "images.classifier:ImageClassifier",
        fitted="calibration_ classes_ held_out_score_ label_names_ method_ mirror_ model_ peak_ "
        "shape_ skipped_",
    ),
}
