import shutil

import pytest


@pytest.fixture(scope="session")
def pyscf():
    return pytest.importorskip("pyscf")


@pytest.fixture(scope="session")
def openmolcas():
    if shutil.which("pymolcas") is None:
        pytest.skip("needs OpenMolcas: put pymolcas on the PATH")
