"""How a table's columns are read and encoded."""

from deepkernels.storage.schema import Stored

TYPES = {
    "column_format": Stored("table_io.columns:Format"),
    "column": Stored("tables.encoding:Column"),
    "encoder": Stored("tables.encoding:Encoder"),
}
