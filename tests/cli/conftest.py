import pytest


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    """`init` reads the Python files of the folder that it runs in, and would read all of ours."""
    monkeypatch.chdir(tmp_path)
