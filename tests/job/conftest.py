import pytest


@pytest.fixture
def write(tmp_path):
    """Write text, exactly as given, to a file in the test's folder."""

    def write(name, text, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    return write
