"""The stored format: every type that a file may hold, by its stable name.

A class may move or be renamed if its entry follows it. A type that no class writes any more keeps
its entry for the sake of its upgrades.
"""

from deepkernels.storage.types import (
    columns,
    ensembles,
    estimators,
    images,
    kernels,
    networks,
    photos,
)

PRODUCTS = kernels, estimators, columns, ensembles, networks, images, photos
TYPES = {name: stored for product in PRODUCTS for name, stored in product.TYPES.items()}
