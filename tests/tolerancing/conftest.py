import pytest

from optfab.design import save


@pytest.fixture
def stored(small_design, tmp_path, monkeypatch):
    """Stores a small design as the latest in an empty working folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "designs").mkdir()

    def store(family="optical-gan", name="small", **tables):
        save(small_design(family, **tables), tmp_path / "designs" / f"{name}.npz")
        return tmp_path / "designs" / f"{name}.npz"

    return store
