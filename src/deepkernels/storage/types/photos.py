"""Upscalers and image indexes."""

from deepkernels.storage.schema import Stored

TYPES = {
    "super_resolver": Stored(
        "super_resolution.resolver:SuperResolver", fitted="filters_ gains_ head_ history_"
    ),
    "components": Stored("retrieval.projection:Components"),
    "sketch": Stored("retrieval.projection:Sketch"),
    "ckn_descriptor": Stored("retrieval.descriptor:CKNDescriptor", fitted="ckn_ projection_"),
    "region_sampling": Stored("retrieval.encoder:Sampling"),
    "image_encoder": Stored("retrieval.encoder:Encoder"),
    "image_index": Stored(
        "retrieval.index:ImageIndex", fitted="encoder_ paths_ projection_ stamps_ vectors_"
    ),
}
