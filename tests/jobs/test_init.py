import re
from pathlib import Path

import pytest

from optfab import spec


@pytest.mark.parametrize("preset", spec.presets())
def test_a_preset_reads_back_with_or_without_its_commented_keys(optfab_cli, preset):
    optfab_cli("init", preset)
    path = Path("designs", f"{preset}.toml")
    assert spec.read(path) == spec.read(preset)
    text, commented = re.subn(r"^# (\w+ = )", r"\1", path.read_text("utf-8"), flags=re.MULTILINE)
    path.write_text(text, "utf-8")
    assert commented > 20 and spec.read(path) == spec.read(preset)


def test_only_the_familys_keys_are_explained(optfab_cli):
    optfab_cli("init", "mnist-gan", "--out", "mine.toml")
    text = Path("mine.toml").read_text("utf-8")
    assert "## The width of a pixel.\n" in text and '\nfamily = "optical-gan"' in text
    assert "[discriminator]" in text and "[speckle]" not in text
    assert spec.read("mine.toml").name == "mine"


def test_an_edited_spec_is_never_replaced(optfab_cli):
    optfab_cli("init", "mnist-gan")
    Path("designs/mnist-gan.toml").write_text("edited")
    assert "mnist-gan-2.toml" in optfab_cli("init", "mnist-gan").stdout
    assert "--force" in optfab_cli("init", "mnist-gan", "--out", "designs/mnist-gan.toml", status=2).stderr
    assert Path("designs/mnist-gan.toml").read_text() == "edited"


def test_presets_are_listed(optfab_cli):
    listed = optfab_cli("init").stdout
    assert all(name in listed for name in spec.presets()) and not Path("designs").exists()
    assert "Did you mean 'mnist-gan'" in optfab_cli("init", "mnist-gam", status=2).stderr
