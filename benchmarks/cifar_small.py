"""Table 2 of Arora et al.: CNTKs, Myrtle-10 and ResNet-34 on a few CIFAR-10 images.

One kernel matrix is computed for a pool of training images, and each repeat subsamples it. As in
the authors' program, channels are standardised, labels are 0.9 and -0.1, and there is no ridge.
Whether their `fix` flag was on is decided on training images that are held out.
"""

import time
from argparse import BooleanOptionalAction
from itertools import groupby

import loaders
import numpy as np
from harness import Record, mean_and_spread, parser, show
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import deepkernels as dk

DEPTHS = [5, 8, 11, 14]
PARTS = ["cntk", "myrtle", "resnet", "approximations"]
ROWS_IN_A_FILE = {"cpu": 64, "cuda": 1024}


def accuracy(gram, cross, labels, test_labels):
    targets = np.eye(10)[labels] - 0.1
    return 100 * np.mean((cross @ np.linalg.solve(gram, targets)).argmax(1) == test_labels)


class Experiment:
    def __init__(self, options):
        self.options = options
        self.record = Record(options, f"cifar-small-{options.pool}-{options.test}")
        folder = options.data / "images/cifar10"
        images, labels = loaders.cifar10(folder, "train")
        test, test_labels = loaders.cifar10(folder, "test")
        pool = loaders.balanced_draw(labels, options.pool, seed=0)
        chosen = loaders.balanced_draw(test_labels, options.test, seed=0)
        spare = np.setdiff1d(np.arange(len(labels)), pool)
        spare = spare[loaders.balanced_draw(labels[spare], options.test // 2, seed=0)]
        self.raw, self.raw_test = images[pool], test[chosen]
        mean, deviation = self.raw.mean((0, 1, 2)), self.raw.std((0, 1, 2))
        self.train, self.test, self.spare = (
            (part - mean) / deviation for part in (self.raw, self.raw_test, images[spare])
        )
        self.labels, self.test_labels = labels[pool], test_labels[chosen]
        self.spare_labels = labels[spare]
        self.sizes = [10 * 2**power for power in range(8) if 10 * 2**power <= options.pool]

    def cntk(self, fix):
        return dk.ConvKernel(
            dk.architectures.cntk(14),
            frozen=int(fix),
            frozen_readout=fix,
            normalize=True,
            device=self.options.device,
            progress=True,
        )

    def matrices(self, name, kernel, depths, train, test):
        gram = self.record.array(f"{name}-train", kernel.at_depths, depths, train)
        rows = ROWS_IN_A_FILE[self.options.device]
        cross = [
            self.record.array(
                f"{name}-{start}-{rows}", kernel.at_depths, depths, test[start:][:rows], train
            )
            for start in range(0, len(test), rows)
        ]
        return gram, np.concatenate(cross, axis=1)

    def repeats(self, gram, cross, size):
        """Return the accuracies of 20 subsamples of the pool, or of the whole pool once."""
        seeds = range(20 if size < len(self.labels) else 1)
        draws = [loaders.balanced_draw(self.labels, size, seed) for seed in seeds]
        return [
            accuracy(gram[np.ix_(rows, rows)], cross[:, rows], self.labels[rows], self.test_labels)
            for rows in draws
        ]

    def choose_fix(self):
        if self.options.fix is not None:
            return self.options.fix
        rows = loaders.balanced_draw(self.labels, min(40, self.options.pool), seed=0)
        scores = {}
        for fix in False, True:
            found = self.matrices(
                f"try-{fix}", self.cntk(fix), DEPTHS, self.train[rows], self.spare
            )
            pairs = zip(*found, strict=True)
            scores[fix] = [accuracy(*p, self.labels[rows], self.spare_labels) for p in pairs]
        table = [[fix, *np.round(found, 1)] for fix, found in scores.items()]
        show(
            f"n = {len(rows)}, on {len(self.spare)} other training images", ["fix", *DEPTHS], table
        )
        return bool(np.mean(scores[True]) > np.mean(scores[False]))

    def kernel_table(self, title, names, grams, crosses):
        pairs = list(zip(grams, crosses, strict=True))
        rows = [[n, *(mean_and_spread(self.repeats(*p, n)) for p in pairs)] for n in self.sizes]
        show(f"{title}, on {len(self.test)} test images", ["n", *names], rows)

    def run_cntk(self):
        fix = self.choose_fix()
        step = self.options.subsample
        kernel, names = self.cntk(fix).set_params(subsample=step), [f"{d} layers" for d in DEPTHS]
        found = self.matrices(f"cntk-{fix}-{step}", kernel, DEPTHS, self.train, self.test)
        self.kernel_table(f"CNTK with fix={fix} and subsample={step}", names, *found)

    def run_myrtle(self):
        whitening = dk.ImagePreprocessor("zca").fit(self.raw)
        network = dk.architectures.myrtle(10)
        kernel = dk.ConvKernel(
            network, kind="nngp", normalize=True, device=self.options.device, progress=True
        )
        images = whitening.transform(self.raw), whitening.transform(self.raw_test)
        found = self.matrices("myrtle", kernel, [len(network.layers)], *images)
        self.kernel_table("Myrtle-10, with ZCA from the pool", ["accuracy"], *found)

    def run_resnet(self):
        import resnet

        def measure(size):
            rows = loaders.balanced_draw(self.labels, size, seed=0)
            epochs = 2 if self.options.quick else 160
            found = resnet.train_and_predict(
                self.train[rows], self.labels[rows], self.test, epochs, self.options.device
            )
            return 100 * np.mean(found == self.test_labels)

        sizes = self.options.resnet_sizes
        rows = [[n, f"{self.record.get(f'resnet-{n}', measure, n):.1f}"] for n in sizes]
        show("ResNet-34, one draw", ["n", "accuracy"], rows)

    def run_approximations(self):
        """Compare exact, subsampled and sketched kernels on the whole pool: accuracy and time."""
        fix, rows = self.choose_fix(), []
        for step in [1, *self.options.steps]:
            kernel = self.cntk(fix).set_params(subsample=step)
            found = self.matrices(f"cntk-{fix}-{step}", kernel, DEPTHS, self.train, self.test)
            for depth, gram, cross in zip(DEPTHS, *found, strict=True):
                if depth in (DEPTHS[0], DEPTHS[-1]):
                    score = accuracy(gram, cross, self.labels, self.test_labels)
                    rows.append([depth, "subsampled", step, score, self.seconds(kernel, depth)])
        for width in self.options.filters:
            runs = [self.record.get(f"sketch-{width}-{s}", self.sketch, width, s) for s in range(3)]
            rows.append([DEPTHS[0], "sketched", width, *np.mean(runs, axis=0)])
        rows.sort(key=lambda row: row[0])
        table = [[*row[:3], f"{row[3]:.1f}", f"{row[4]:.0f}"] for row in rows]
        header = ["layers", "kernel", "subsample or filters", "accuracy", "CPU seconds"]
        show(f"n = {len(self.train)}, on {len(self.test)} test images", header, table)
        plot_approximations(rows, self.options.results / "approximations.png")

    def seconds(self, kernel, depth):
        """A kernel's cost is proportional to its pairs, so a part of them is timed."""
        kernel = clone(kernel).set_params(architecture=dk.architectures.cntk(depth), progress=False)
        part, count = (self.test[: 8 * kernel.subsample], self.train[:128]), len(self.train)
        pairs = count * (count + 1) / 2 + count * len(self.test)
        kernel.set_params(normalize=False)(part[0][:1], part[1][:1])
        start = time.process_time()
        size = kernel(*part).size
        return (time.process_time() - start) * pairs / size

    def sketch(self, width, seed):
        start = time.process_time()
        ckn = dk.CKN(dk.architectures.cntk(DEPTHS[0], filters=width), "ntk", random_state=seed)
        head = dk.KernelClassifier(dk.DenseKernel(0, normalize=True))
        model = make_pipeline(ckn, head).fit(self.train, self.labels)
        return 100 * model.score(self.test, self.test_labels), time.process_time() - start


def plot_approximations(rows, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots(subplot_kw={"xscale": "log"})
    for (depth, kind), group in groupby(rows, key=lambda row: tuple(row[:2])):
        points = list(group)
        axes.plot(
            [p[4] for p in points], [p[3] for p in points], "o-", label=f"{kind}, {depth} layers"
        )
        for *_, setting, score, seconds in points:
            text = f"s = {setting}" if kind == "subsampled" else f"{setting} filters"
            place = {"xytext": (0, 6), "textcoords": "offset points", "ha": "center", "size": 8}
            axes.annotate("exact" if setting == 1 else text, (seconds, score), **place)
    axes.set(xlabel="CPU seconds", ylabel="CIFAR-10 test accuracy (%)")
    axes.margins(0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=130)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments.add_argument("--pool", type=int, default=320, help="training images")
    arguments.add_argument("--test", type=int, default=400, help="test images")
    arguments.add_argument("--resnet-sizes", type=int, nargs="+", default=[10, 20, 40])
    arguments.add_argument(
        "--fix", action=BooleanOptionalAction, help="default: by held-out images"
    )
    arguments.add_argument("--subsample", type=int, default=1, help="of Table 2's kernels")
    arguments.add_argument("--steps", type=int, nargs="+", default=[3, 4, 6], help="to compare")
    arguments.add_argument("--filters", type=int, nargs="+", default=[32, 128, 192])
    arguments.add_argument("--device", choices=ROWS_IN_A_FILE, default="cpu")
    options = arguments.parse_args()
    if options.quick:
        options.pool, options.test, options.resnet_sizes = 10, 20, [10]
        options.steps, options.filters, options.fix = [8], [8], True
    experiment = Experiment(options)
    for part in options.parts:
        getattr(experiment, f"run_{part}")()
