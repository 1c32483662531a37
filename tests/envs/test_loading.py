import os
import sys
from pathlib import Path

import pytest

from refrl.errors import InputError

ROOT = Path(__file__).parents[2]
SOURCE = "import probe_envs\ndef Mine():\n    return probe_envs.Counter(first={})\n"


@pytest.fixture(autouse=True)
def _in_the_users_folder(tmp_path, monkeypatch):
    """As under `python /checkout/train.py`, which puts the checkout first on the path."""
    (tmp_path / "here é").mkdir()
    monkeypatch.chdir(tmp_path / "here é")
    monkeypatch.setattr(sys, "path", [str(ROOT), *sys.path, str(tmp_path / "on_path")])
    yield
    for name in [name for name in sys.modules if name.split(".")[0] in ("envs", "mine")]:
        del sys.modules[name]


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def test_the_current_folder_comes_before_the_path(make):
    write("mine.py", SOURCE.format(1))
    write("../on_path/mine.py", SOURCE.format(2))
    assert make("mine:Mine").reset(0).item() == 1


@pytest.mark.parametrize(
    ("folder", "has_init", "backend"),
    [
        (".", True, "gymnasium"),
        (".", False, "gymnasium"),
        (".", False, "subprocess"),
        ("../on_path", True, "gymnasium"),
    ],
)
def test_the_users_envs_package_is_not_hidden_by_ours(make, folder, has_init, backend):
    write(f"{folder}/envs/base.py", "FIRST = 42")
    write(f"{folder}/envs/maze.py", "from envs.base import FIRST\n" + SOURCE.format("FIRST"))
    if has_init:
        write(f"{folder}/envs/__init__.py", "")
    assert make("envs.maze:Mine", backend=backend).reset(0).item() == 42
    assert str(ROOT) in sys.path


def test_an_envs_package_on_the_path_is_found_from_inside_the_checkout(make):
    write("../on_path/envs/maze.py", SOURCE.format(5))
    os.chdir(ROOT)
    assert make("envs.maze:Mine").reset(0).item() == 5


@pytest.mark.parametrize(
    ("id", "source", "message"),
    [
        ("mien:Mine", "", "env.id: there is no module mien in .*here é.* Did you mean mine?"),
        ("absent.part:Mine", "", "there is no module absent.part"),
        ("mine.py:Mine", "", "write folder.file:Name"),
        (":Mine", "", "is not a module's name"),
        ("mine:Mine", "\nimport absent", r"mine.py, line 2\).*No module named 'absent'. Install"),
        ("mine:Mine", "def broken(:", r"SyntaxError.*mine.py, line 1"),
        ("mine:Mine", "1 / 0", r"mine.py, line 1\) with ZeroDivisionError"),
        ("mine:Mine", "Mine = 3", r"mine.py\) has no class or function Mine"),
        ("mine:Mine", "def Mine():\n import absent", "Mine needs a package .* 'absent'"),
    ],
)
def test_a_module_that_cannot_be_used_gives_its_cause(make, id, source, message):
    write("mine.py", source)
    with pytest.raises(InputError, match=message):
        make(id)
