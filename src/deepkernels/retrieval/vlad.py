"""VLAD: any number of descriptors as one vector."""

import warnings

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from deepkernels.runtime.arrays import Array

IMAGES_TO_LEARN_FROM = 200
_DESCRIPTORS_A_WORD = 20


def learn_words(descriptors: Array, most: int, seed: int) -> Array:
    count = int(np.clip(len(descriptors) // _DESCRIPTORS_A_WORD, 1, most))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Blank images repeat one descriptor.
        kmeans = KMeans(count, init="random", n_init=1, max_iter=30, random_state=seed)
        return kmeans.fit(descriptors).cluster_centers_


def centring_for(images: int) -> float:
    """Return the share of its word to take from each descriptor, for words from so many images.

    A word that belongs to one image is the mean of that image's descriptors, so their residuals
    cancel and the image is hardly found. Among few images, the descriptors stay nearly whole.
    """
    return min(1.0, images / IMAGES_TO_LEARN_FROM)


def aggregate(descriptors: Array, words: Array, centring: float = 1.0) -> Array:
    """Sum the residuals to each word, take signed square roots, and scale to unit length."""
    nearest = np.argmax(descriptors @ words.T - np.square(words).sum(axis=1) / 2, axis=1)
    places = nearest, np.arange(len(nearest))
    owned = sparse.csr_array(
        (np.ones(len(nearest), np.float32), places), (len(words), len(nearest))
    )
    sums = (owned @ (descriptors - centring * words[nearest])).reshape(1, -1)
    return normalize(np.sign(sums) * np.sqrt(np.abs(sums)))[0]
