import re
import shlex

import pytest
from runs import ROOT, compose

from refrl.envs.names import DMC_TASKS
from refrl.runner.config import checked

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
HELP = ROOT / "configs" / "hydra" / "help" / "refrl.yaml"
COMMANDS = {
    command.strip()
    for page in [*PAGES, HELP]
    for command in re.findall(r"python \S*train\.py ([^`#\n]*)", page.read_text())
    if "--" not in command
}


@pytest.mark.slow
@pytest.mark.parametrize("command", sorted(COMMANDS))
def test_every_command_composes_and_passes_the_checks(command):
    if any(task in command for task in DMC_TASKS):
        pytest.importorskip("dm_control")
    words = shlex.split(command)
    if "-m" in words:
        words = [word.split(",")[0] for word in words if word != "-m"]
    config = checked(compose(*words))
    assert config.agent.name == next((w[6:] for w in words if w.startswith("agent=")), "sac")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
