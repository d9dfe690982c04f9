"""Upscalers and image indexes."""

from deepkernels.storage.schema import Node, Stored


def _with_preparation(resolver: Node) -> Node:
    if "head_" not in resolver.fields:
        return resolver
    fold = 2 if resolver.fields["head_"].shape[1] == 4 else 1
    fields = {"fold": fold, "mean_side": 5, "deblocking": None, "fill_reach": 4}
    return resolver.with_fields(preparation_=Node("upscaling_preparation", fields))


def _with_samplings(encoder: Node) -> Node:
    """Version 1 had one `region_sampling` for all descriptors, with None for the grid."""
    side, count = (encoder.fields["sampling"].fields[name] for name in ("side", "regions"))
    if count is None:
        sampling = Node(
            "region_grid", {"turns": 1, "step": 12, "reductions": (1.0, 0.7, 0.5, 0.35)}
        )
    else:
        fields = {"count": count, "context": 1.0, "shape_patch": 19, "least_response": 1e-6}
        sampling = Node("hessian_affine", fields)
    return encoder.without("sampling").with_fields(
        read=Node("region_reading", {"side": side, "shortest": 51, "longest": 8 * side}),
        samplings=[sampling.with_fields(patch=51)] * len(encoder.fields["descriptors"]),
    )


TYPES = {
    "super_resolver": Stored(
        "super_resolution.resolver:SuperResolver",
        fitted="filters_ gains_ head_ history_ jpeg_model_ preparation_",
        upgrades={2: _with_preparation},
    ),
    "upscaling_preparation": Stored("super_resolution.detail:Preparation"),
    "deblocking": Stored("super_resolution.jpeg:Deblocking"),
    "components": Stored("retrieval.projection:Components"),
    "sketch": Stored("retrieval.projection:Sketch"),
    "ckn_descriptor": Stored("retrieval.descriptor:CKNDescriptor", fitted="ckn_ projection_"),
    "region_reading": Stored("retrieval.regions:Reading"),
    "region_grid": Stored("retrieval.regions:Grid"),
    "hessian_affine": Stored("retrieval.regions:HessianAffine"),
    "image_encoder": Stored("retrieval.encoder:Encoder", upgrades={2: _with_samplings}),
    "image_index": Stored(
        "retrieval.index:ImageIndex", fitted="encoder_ paths_ projection_ stamps_ vectors_"
    ),
}
