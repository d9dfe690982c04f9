"""`deepkernels audit`."""

from deepkernels.cli import options


def audit(*, model_file: options.Model, output: options.CsvOutput = None) -> None:
    """List the training rows or images as CSV, the likeliest wrong labels and outliers first."""
    from deepkernels.cli import inputs
    from deepkernels.inspection import auditing
    from deepkernels.runtime.files import about
    from deepkernels.table_io.output import write_csv

    inputs.check_csv_output(output, model_file)
    model, _ = inputs.load_model(model_file, True, "cpu", None)
    with about(model_file):
        found = auditing.audit(model)
    write_csv(found.reset_index(), output)
