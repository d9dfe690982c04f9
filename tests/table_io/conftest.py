import pytest

import deepkernels as dk


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return dk.read_table(path, **options)

    return write_and_read
