"""The table models' members, and their calibration."""

import numpy as np

from deepkernels.storage.schema import Node, Stored


def _with_reach(view: Node) -> Node:
    return view.with_fields(reach={"plain": 20.0, "soft": 3.0}.get(view.fields["kind"], 1e100))


def _with_design(member: Node) -> Node:
    """In version 1, a member's coefficients belonged to the first of the ensemble's rows."""
    design = {name: member.fields[name] for name in ("view", "kernel", "alpha")}
    positions = np.arange(len(member.fields["solution"].fields["coefficients"]))
    return member.without(*design).with_fields(design=Node("design", design), positions=positions)


def _with_blend(ensemble: Node) -> Node:
    """Version 1 averaged the scores of classes as it did values, and calibrated the average."""
    weights, members = ensemble.fields["weights"], ensemble.fields["members"]
    return ensemble.without("weights").with_fields(
        blend=Node("blend", {"weights": weights}), leader=members[int(np.argmax(weights))]
    )


TYPES = {
    "calibration": Stored(
        "solvers.calibration:Calibration", upgrades={2: lambda node: node.with_fields(knee=0.05)}
    ),
    "blend": Stored("solvers.stacking:Blend"),
    "view": Stored("tables.views:View", upgrades={2: _with_reach}),
    "warp": Stored("tables.warps:Warp"),
    "mixture_kernel": Stored("tables.mixture:MixtureKernel"),
    "text_features": Stored("tables.text:TextFeatures"),
    "vocabulary": Stored("tables.text_kernel:Vocabulary"),
    "text_view": Stored("tables.text_kernel:TextView"),
    "text_kernel": Stored("tables.text_kernel:TextKernel"),
    "trees": Stored("tables.trees:Trees"),
    "target_transform": Stored("tables.members:TargetTransform"),
    "design": Stored("tables.members:Design"),
    "member": Stored("tables.members:KernelMember", upgrades={2: _with_design}),
    "bag": Stored("tables.members:Bag"),
    "logistic_member": Stored("tables.members:LogisticMember"),
    "tree_member": Stored("tables.members:TreeMember"),
    "ensemble": Stored("tables.ensemble:Ensemble", upgrades={2: _with_blend}),
    "paper_model": Stored("tables.paper_model:PaperModel"),
}
