import pytest
import trustme

from tests.chaos.conftest import rig  # noqa: F401


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


class Authority:
    def __init__(self, folder):
        self._authority = trustme.CA()
        self._folder = folder
        self.file = folder / "authority.pem"
        self._authority.cert_pem.write_to_path(self.file)

    def issue(self, name):
        """Return the paths of a certificate and its key."""
        issued = self._authority.issue_cert(name)
        paths = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        issued.cert_chain_pems[0].write_to_path(paths[0])
        issued.private_key_pem.write_to_path(paths[1])
        return paths
