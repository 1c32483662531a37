import ast

import pytest
from runs import ROOT

SHARED = {"errors", "files", "nested", "randomness"}
MAY_IMPORT = {
    "buffers": set(),
    "envs": set(),
    "agents": {"buffers"},
    "runner": {"agents", "buffers", "envs"},
    "scripts": {"agents", "buffers", "envs", "runner", "train"},
}


def imports(folder):
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way_and_only_through_refrl(folder):
    names = list(imports(folder))
    assert {n[1] for n in names if n[0] == "refrl"} <= {folder} | MAY_IMPORT[folder] | SHARED
    assert not {name[0] for name in names} & (MAY_IMPORT.keys() | SHARED)


@pytest.mark.parametrize("folder", ["agents", "buffers", "envs"])
def test_parts_need_neither_hydra_nor_wandb(folder):
    libraries = {name[0] for name in imports(folder)}
    assert "torch" in libraries
    assert not libraries & {"hydra", "omegaconf", "wandb"}
