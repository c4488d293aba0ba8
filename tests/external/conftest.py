import pytest
from vibronic import write_template


@pytest.fixture
def template(tmp_path):
    return write_template(tmp_path)
