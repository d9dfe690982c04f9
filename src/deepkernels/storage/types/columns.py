"""How a table's columns are read and encoded."""

from deepkernels.storage.schema import Node, Stored

_CYCLES_OF_VERSION_1 = {"year": 365.2425, "week": 7.0, "day": 1.0}


def _format_2(node: Node) -> Node:
    return node.with_fields(unit="", first_year=1969, dates_as="", words=(), is_extended=False)


def _column_2(node: Node) -> Node:
    """Version 1 kept up to 100 categories, and named a date's cycles in their place."""
    names = levels = node.fields["levels"]
    cycles: tuple[float, ...] = ()
    if node.fields["role"] != "category":
        levels, cycles = (), tuple(_CYCLES_OF_VERSION_1[name] for name in names)
    return node.renamed(marks_gaps="marks_missing").with_fields(
        folding="spelling",
        levels=levels,
        indicators=len(levels),
        base=0,
        has_all_levels=len(levels) < 100,
        cycles=cycles,
        text=None,
    )


def _encoder_2(node: Node) -> Node:
    return node.with_fields(largest_number=1e150, is_numbered=False)


TYPES = {
    "column_format": Stored("table_io.cells:Format", upgrades={2: _format_2}),
    "column": Stored("tables.features:Column", upgrades={2: _column_2}),
    "encoder": Stored("tables.encoding:Encoder", upgrades={2: _encoder_2}),
}
