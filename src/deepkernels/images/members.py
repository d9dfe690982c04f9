"""The interface of a method, and the kernel that is made of its members.

A *method* turns images into one or more named sets of features. A *member* is one such set with a
kernel on it. The model's kernel is a weighted sum of members, each averaged over the poses in which
an image counts as the same:

    k(x, z) = sum over members m of weight_m * mean over poses g of k_m(x, g z)

For ridge that is like training on every pose, but each image stays one sample, so no copy of it can
leak into its held-out score.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from deepkernels.image_io.decoding import Source
from deepkernels.image_io.images import Size
from deepkernels.images.regions import revealed, spread
from deepkernels.images.symmetry import POSES, Symmetry
from deepkernels.runtime.arrays import Array, blocks

Features = dict[str, Array]

_ROWS_IN_A_DIAGONAL_BLOCK = 16


@dataclass(frozen=True)
class Placement:
    """What may differ between fitting and predicting: the device, and where the backbone is."""

    device: str = "cpu"
    backbone: str | None = None


@dataclass(frozen=True)
class Member:
    """A kernel on the features of one name.

    Attributes:
        name: The name under which a method gives the features.
        kernel: A kernel on samples of `shape`.
        shape: The shape of one image's features.
        orders: For each pose but the upright one, over which the kernel is averaged, the order in
            which the posed image would have the flattened features.
        centre: What is subtracted from the flattened features. No pose changes it.
        scale: What multiplies them afterwards. No pose changes it either.
        dtype: The precision in which the model keeps them.
        weight: The member's share in the model's kernel.
    """

    name: str
    kernel: Any
    shape: tuple[int, ...]
    orders: dict[int, Array] = field(default_factory=dict)
    centre: Array | float = 0.0
    scale: Array | float = 1.0
    dtype: str = "float32"
    weight: float = 1.0

    @property
    def poses(self) -> list[int]:
        return [0, *self.orders]

    def rows(self, features: Array) -> Array:
        """Return features as the model keeps them: (n, width)."""
        rows = (features.reshape(len(features), -1) - self.centre) * self.scale
        largest = np.finfo(self.dtype).max
        return rows.clip(-largest, largest).astype(self.dtype, copy=False)

    def limited_to(self, symmetry: Symmetry) -> "Member":
        """Return the member without the other poses."""
        kept = {pose: order for pose, order in self.orders.items() if pose in symmetry.poses}
        return replace(self, orders=kept)

    def in_pose(self, rows: Array, pose: int) -> Array:
        """Return the kernel's samples (n, *shape) for images in a pose."""
        ordered = np.take(rows, self.orders[pose], axis=1) if pose else rows
        return ordered.reshape(len(rows), *self.shape)

    def compare(self, rows: Array, others: Array | None, pose: int) -> Array:
        """Return the kernel between images and others in a pose; for None, between the same."""
        if others is None and not pose:
            return self.kernel(self.in_pose(rows, 0))
        return self.kernel(
            self.in_pose(rows, 0), self.in_pose(rows if others is None else others, pose)
        )

    def __call__(self, rows: Array, others: Array | None = None) -> Array:
        total = self.compare(rows, others, 0)
        for pose in self.orders:
            total += self.compare(rows, others, pose)
        total /= len(self.poses)
        return total

    def averaged(self, rows: Array) -> Array:
        """Return the mean of the samples over the poses, in float32."""
        rows = rows.astype(np.float32)
        return np.mean([self.in_pose(rows, pose) for pose in self.poses], axis=0)


def orders_of(order: Callable[[int], Array | None]) -> dict[int, Array]:
    """Return a member's `orders`, from a function that gives None for a pose it cannot take."""
    found = {pose: order(pose) for pose in POSES[1:]}
    return {
        pose: places.astype(np.min_scalar_type(len(places)))
        for pose, places in found.items()
        if places is not None
    }


@dataclass(frozen=True)
class WeightedKernel:
    """The sum of members, on rows that hold their features side by side."""

    members: list[Member]

    @cached_property
    def columns(self) -> list[slice]:
        ends = np.cumsum([0, *(math.prod(member.shape) for member in self.members)])
        return [slice(start, end) for start, end in pairwise(ends)]

    def rows(self, features: Features) -> Array:
        return np.hstack([member.rows(features[member.name]) for member in self.members])

    def __call__(self, X: Array, Y: Array | None = None) -> Array:
        total = np.zeros((len(X), len(X if Y is None else Y)))
        for member, part in zip(self.members, self.columns, strict=True):
            matrix = member(X[:, part], None if Y is None else Y[:, part])
            matrix *= member.weight
            total += matrix
        return total

    def diag(self, X: Array) -> Array:
        parts = blocks(len(X), _ROWS_IN_A_DIAGONAL_BLOCK)
        return np.concatenate([self(X[part]).diagonal() for part in parts])


@dataclass(frozen=True)
class Term:
    """One member's part of one image's score: `member(row, support) @ coefficients`."""

    member: Member
    row: Array
    support: Array
    coefficients: Array

    def values(self, rows: Array) -> Array:
        return self.member(rows, self.support) @ self.coefficients


class Method(ABC):
    """Images in, named features out. A subclass is a dataclass of all that decides its features."""

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """The names of the features that the method can give."""

    @abstractmethod
    def features(
        self, sources: Sequence[Source], names: Sequence[str], placement: Placement
    ) -> Features:
        """Return the features (n, *shape) of these names. An unreadable image is an error."""

    def place(self, member: Member, placement: Placement) -> None:  # noqa: B027 (optional)
        """Move a member's kernel to the device, if it runs on one."""

    def vectors(self, member: Member, rows: Array, support: Array) -> Array:
        """Return vectors (n, d) for clustering and plots, from rows of a member of this method."""
        return member.averaged(rows).reshape(len(rows), -1)

    def shares(
        self, source: Source, terms: list[Term], size: Size, placement: Placement
    ) -> tuple[Array, float]:
        """Return each pixel's share in the sum of some terms, and what the shares add up to.

        They add up to the terms' value less their value for a typical training image. Here the
        features are taken to be maps, whose regions replace those of the mean map one by one.
        """
        shares, gain = np.zeros(size), 0.0
        for term in terms:
            typical = term.support.mean(axis=0, dtype=np.float32)
            start, end = (row.reshape(term.member.shape) for row in (typical, term.row))
            shares += spread(revealed(term.values, start, end), size)
            gain += float(np.diff(term.values(np.stack([typical, term.row])))[0])
        return shares, gain


class Proposer(Method):
    """A method whose features are fixed before any label is seen, so that they can compete."""

    @abstractmethod
    def member(self, name: str, features: Array) -> Member:
        """Return the member, in every pose that it can take, for the training images' features."""

    @property
    def favoured(self) -> list[str]:
        """The names to use when the labels are too few to choose by."""
        return self.names

    def limited_to(self, names: Sequence[str]) -> Self:
        """Return the method without what only other features need."""
        return self
