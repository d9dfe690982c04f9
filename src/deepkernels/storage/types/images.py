"""The image estimators, their methods and their members."""

import math
from typing import Any

import numpy as np

from deepkernels.storage.schema import Node, Stored
from deepkernels.storage.types.estimators import CLASSIFIER, REGRESSOR

_IMAGES = "method_ mirror_ model_ paths_ profile_ shape_ skipped_ table_columns_ turn_"
_LARGEST_CHANGE_OF_RANGE = 30  # In version 1, before a warning.


def _model(method: Node, machine: Node, name: str, **member: Any) -> Node:
    """Return the model of one method, from a machine on that method's features."""
    samples = machine.fields["samples"]
    member = {"name": name, "kernel": machine.fields["kernel"], "shape": samples.shape[1:]} | member
    kernel = Node("weighted_kernel", {"members": [Node("image_member", member)]})
    machine = machine.with_fields(kernel=kernel, samples=samples.reshape(len(samples), -1))
    return Node("image_model", {"methods": [method], "machine": machine})


def _exact(machine: Node, reading: Node) -> Node:
    kernel, shape = machine.fields["kernel"], machine.fields["samples"].shape[1:]
    mirrored = np.arange(math.prod(shape)).reshape(shape)[:, ::-1].ravel()
    return _model(
        Node("exact_method", {"reading": reading}),
        machine.with_fields(kernel=kernel.without("mirror")),
        "exact kernel",
        orders={1: mirrored} if kernel.fields["mirror"] else {},
    )


def _ckn(model: Node, reading: Node) -> Node:
    method = Node("plain_ckn_method", model.without("centre", "machine").fields)
    machine, centre = model.fields["machine"], model.fields["centre"]
    return _model(
        method.with_fields(reading=reading), machine, "CKN", centre=centre, dtype="float16"
    )


def _supervised(classifier: Node, reading: Node) -> Node:
    head = classifier.fields["solution_"].fields
    solution = {"coefficients": np.eye(len(head["intercept"])), "intercept": head["intercept"]}
    machine = {
        "kernel": Node("dense_kernel", {"depth": 0, "kind": "nngp"}),
        "samples": head["coefficients"].T,
        "solution": Node("linear_solution", solution),
    }
    method = Node("supervised_method", {"reading": reading, "classifier": classifier})
    return _model(method, Node("machine", machine), "supervised CKN")


def _backbone(model: Node, reading: Node) -> Node:
    layer, machine = model.fields["layer"], model.fields["machine"]
    side, _, channels = reading.fields["shape"]
    method = Node("pretrained_method", model.without("layer", "machine").fields).with_fields(
        layers={layer: (layer, side)},
        channels=channels,
        pooling="adaptive",
        symmetry=Node("symmetry", {}),
        depth=0,  # The machine has its head already.
    )
    return _model(method, machine, layer)


def _as_members(classifier: Node) -> Node:
    """Version 1 had a kind of model for each method, and knew only the images' peak."""
    fields = classifier.fields
    if "model_" not in fields:
        return classifier
    reading = Node("image_reading", {"shape": fields["shape_"], "guess_depth": True})
    upgrade = {"exact": _exact, "ckn": _ckn, "supervised": _supervised, "backbone": _backbone}
    peak = fields.get("peak_") or 1.0
    profile = {
        "reading": reading,
        "peaks": ((peak > 2) * peak / _LARGEST_CHANGE_OF_RANGE, peak * _LARGEST_CHANGE_OF_RANGE),
        "least": -peak * _LARGEST_CHANGE_OF_RANGE,
        "fingerprints": np.empty(0, np.int64),
    }
    return classifier.without("peak_").with_fields(
        model_=upgrade[fields["method_"]](fields["model_"], reading),
        profile_=Node("image_profile", profile),
        turn_=False,
    )


TYPES = {
    "image_classifier": Stored(
        "images.classifier:ImageClassifier",
        fitted=f"{CLASSIFIER} {_IMAGES} label_names_",
        upgrades={2: _as_members},
    ),
    "image_regressor": Stored("images.regressor:ImageRegressor", fitted=f"{REGRESSOR} {_IMAGES}"),
    "image_model": Stored("images.model:ImageModel"),
    "image_reading": Stored("images.reading:Reading"),
    "image_profile": Stored("images.reading:Profile"),
    "image_member": Stored("images.members:Member"),
    "weighted_kernel": Stored("images.members:WeightedKernel"),
    "symmetry": Stored("images.symmetry:Symmetry"),
    "exact_method": Stored("images.exact:Exact"),
    "level_kernel": Stored("images.exact:LevelKernel"),
    "staged_kernel": Stored("images.exact:StagedKernel"),
    "supervised_method": Stored("images.supervised:Supervised"),
    "plain_ckn_method": Stored("images.plain:PlainCKN"),
    "pretrained_method": Stored("images.pretrained:Pretrained"),
    "backbone_identity": Stored("images.backbone:Identity"),
    "multiscale_method": Stored("images.multiscale:MultiScale"),
    "image_descriptor": Stored("images.multiscale:Descriptor"),
    "pooled_block": Stored("images.multiscale:Block"),
    "image_scale": Stored("images.scales:Scale"),
    "gaussian_image_kernel": Stored("images.gaussian:GaussianKernel"),
    "ckn_stream": Stored("images.streams:Stream"),
    "patch_input": Stored("images.streams:PatchInput"),
    "template_bank": Stored("images.banks:Templates"),
    "level_bank": Stored("images.banks:Levels"),
    "grid_pooling": Stored("images.pooling:Grid"),
    "peak_pooling": Stored("images.pooling:Peak"),
    "second_order_pooling": Stored("images.pooling:SecondOrder"),
}
