"""From an estimator's arguments and the sizes of its images to the features worth trying."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from deepkernels.image_io import sizing
from deepkernels.image_io.decoding import Source
from deepkernels.image_io.sizing import Shape
from deepkernels.images import exact, pretrained, scales, supervised
from deepkernels.images.backbone import SIDE, load_backbone
from deepkernels.images.members import Placement, Proposer
from deepkernels.images.reading import Reading
from deepkernels.images.symmetry import Symmetry
from deepkernels.runtime.arrays import Array
from deepkernels.runtime.progress import format_duration, note
from deepkernels.runtime.threads import thread_count

_EXACT_SECONDS = 10  # Tiny images get the exact kernel, and its turns, at no more than this cost.
_TINY_PIXELS = 16 * 16
_FEW_IMAGES, _LARGE_SIDE = 5000, 100


@dataclass(frozen=True)
class Plan:
    """What to fit on some images.

    Attributes:
        settings: The estimator, for its arguments.
        sizes: The images' heights and widths.
        channels: Their channels.
        is_for_classes: Whether the targets are classes or labels, and not amounts.
    """

    settings: Any
    sizes: Array
    channels: int
    is_for_classes: bool

    @property
    def method(self) -> str:
        settings = self.settings
        if settings.backbone is not None:
            return "backbone"
        if settings.method != "auto":
            return settings.method
        if self._exact_is_cheap(2) or find_spec("torch") is None:
            return "exact"
        return "ckn"

    @property
    def may_train(self) -> bool:
        """Whether the supervised method gets a trial after the first."""
        settings = self.settings
        is_free = (
            settings.method == "auto" and settings.solver == "ridge" and settings.turn is not True
        )
        is_worth = supervised.is_worth_trying(len(self.sizes), self.small_shape)
        return is_free and is_worth and self.is_for_classes and self.method == "ckn"

    @property
    def shape(self) -> Shape:
        """The shape at which whole images are read."""
        if self.method == "backbone":
            side = self.settings.size or SIDE
            return side, side, self.channels
        return self._ckn_shape if self.method == "ckn" else self.small_shape

    @property
    def small_shape(self) -> Shape:
        shapes = np.c_[self.sizes, np.full(len(self.sizes), self.channels)]
        return sizing.working_shape(shapes, self.settings.size)

    @property
    def _ckn_shape(self) -> Shape:
        if self.settings.size is not None:
            return self.small_shape
        return *scales.finest_size(self.sizes), self.channels

    @property
    def _scales(self) -> list[scales.Scale]:
        size = self._ckn_shape[:2]
        tiles = [] if self.settings.size is not None else scales.tile_scales(self.sizes, size)
        return scales.whole_scales(size) + tiles

    def _exact_is_cheap(self, poses: int) -> bool:
        shape = self.small_shape
        return (
            math.prod(shape[:2]) <= _TINY_PIXELS
            and exact.expected_seconds(shape, len(self.sizes), poses) <= _EXACT_SECONDS
        )

    @property
    def symmetries(self) -> list[Symmetry]:
        """The symmetries to try, the least first."""
        mirror, turn = self.settings.mirror, self.settings.turn
        if self.method == "exact" and turn == "auto":  # Each pose costs a whole Gram matrix.
            seconds = exact.expected_seconds(self.shape, len(self.sizes), 8)
            turn = "auto" if seconds <= _EXACT_SECONDS else False
        options = ([False, True] if given == "auto" else [bool(given)] for given in (mirror, turn))
        found = [Symmetry(*pair) for pair in product(*options)]
        # What has no up seldom has a handedness.
        return [s for s in found if s != Symmetry(turn=True) or mirror != "auto" or turn != "auto"]

    def announce(self) -> None:
        """Say which method was chosen and how long it will take, and what would do better."""
        method, shape, count = self.method, self.shape, len(self.sizes)
        if method == "backbone":
            return
        if method == "exact":
            poses = len({pose for symmetry in self.symmetries for pose in symmetry.poses})
            seconds = exact.expected_seconds(shape, count, poses)
        elif method == "ckn":
            seconds = scales.expected_seconds(count, self._scales)
        else:
            seconds = supervised.expected_seconds(count, shape)
        time = self._time(seconds)
        note(f"Method {method}, for {count:,} images at {shape[0]} x {shape[1]}{time}.")
        if self.may_train:
            time = self._time(supervised.expected_seconds(count, self.small_shape))
            note(f"Then a trial of method supervised{time}. --method ckn goes without.")
        if method == "exact" and self.settings.method == "auto" and not self._exact_is_cheap(2):
            note("With the [vision] extra, a CKN would see finer detail, and be more accurate.")
        if count <= _FEW_IMAGES and np.median(self.sizes) >= _LARGE_SIDE:
            note(
                "These are few, large images. If they are photographs, a pretrained "
                f"backbone does far better: try --backbone {pretrained.RECOMMENDED}"
            )

    def _time(self, seconds_of_a_core: float) -> str:
        duration = format_duration(seconds_of_a_core / thread_count(None))
        return f": roughly {duration}" if self.settings.device == "cpu" else ""

    def proposers(self, sources: Sequence[Source], placement: Placement) -> list[Proposer]:
        """Learn what needs no labels, from images in random order. The first is favoured."""
        settings = self.settings
        if self.method == "exact":
            return [exact.Exact(Reading(self.shape), with_levels=not self.is_for_classes)]
        if placement.backbone is None:
            return [self._multiscale(sources)]
        backbone = load_backbone(placement.backbone)
        is_free = settings.layer is None and settings.method == "auto"
        head = pretrained.Pretrained(
            backbone.identity,
            pretrained.choices(backbone, settings.layer, settings.size, self.sizes, is_free),
            self.channels,
            settings.grid,
            "area",
            Symmetry(settings.mirror is True, settings.turn is True),
            settings.equalize,
            settings.depth,
        )
        return [head, self._multiscale(sources)] if is_free else [head]

    def _multiscale(self, sources: Sequence[Source]) -> Proposer:
        from deepkernels.images.descriptors import learn

        settings = self.settings
        generator = np.random.default_rng(check_random_state(settings.random_state).randint(2**31))
        return learn(
            sources, self._ckn_shape, self._scales, settings.shift, generator, settings.device
        )
