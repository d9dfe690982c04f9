"""`deepkernels train-upscaler`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from deepkernels.cli import options
from deepkernels.cli.console import show
from deepkernels.runtime.errors import InputError, check_choice


def train_upscaler(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Sharp images to learn from.")],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    architecture: Annotated[
        str,
        Option("--architecture", metavar="NAME", help="default, or paper for Mairal's 9 x 128."),
    ] = "default",
    jpeg: Annotated[
        bool, Option("--jpeg", help="Learn from compressed, slightly blurred and noisy copies.")
    ] = False,
    fine_tune: Annotated[
        bool, Option("--fine-tune", help="Start from the shipped weights, at a lower rate.")
    ] = False,
    epochs: Annotated[int, Option("--epochs", metavar="N", help="Each is 100 batches.")] = 20,
    batch_size: Annotated[
        int, Option("--batch-size", metavar="N", help="The patches in a batch.")
    ] = 8,
    precision: Annotated[
        str,
        Option(
            "--precision",
            metavar="TYPE",
            help="float32, bfloat16, or auto for the latter where the processor has it.",
        ),
    ] = "float32",
    device: options.Device = "cpu",
    quiet: options.Quiet = False,
) -> None:
    """Train a model for `upscale` on your own images. Run it again to resume."""
    import deepkernels as dk
    from deepkernels.image_io.folders import image_files
    from deepkernels.runtime.files import check_writable

    check_choice("--architecture", architecture, ("default", "paper"))
    if fine_tune and architecture != "default":
        raise InputError("--fine-tune starts from the shipped weights, so it takes their network.")
    paths, checkpoint = image_files(folder), Path(f"{output}.checkpoint")
    check_writable(output, folder, *paths)
    if fine_tune or (jpeg and architecture == "default"):
        # A new model of JPEGs starts from the lossless one, and has further to go.
        model = dk.SuperResolver.pretrained()
        rate = model.learning_rate / (10 if fine_tune else 6)
        model = model.jpeg_model_ if fine_tune and jpeg else model
        model.set_params(warm_start=True, learning_rate=rate)
    else:
        network = dk.architectures.super_resolution(architecture)
        model = dk.SuperResolver(network, fold=architecture == "default")
    model.set_params(jpeg=jpeg, max_epochs=epochs, batch_size=batch_size, checkpoint=checkpoint)
    model.set_params(precision=precision, device=device, progress=not quiet).fit(paths)
    dk.save(model.set_params(checkpoint=None, device="cpu", progress=False), output)
    checkpoint.unlink(missing_ok=True)
    gain = f"{model.history_[-1]:.2f} dB over bicubic on the training images"
    show({"Gain": f"{gain}, from {model.history_[0]:.2f}", "Saved": str(output)})
