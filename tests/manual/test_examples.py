"""The manual agrees with the product. test_examples_in_lab.py runs what needs a lab."""

import re
import shlex
import shutil

import pytest
import typer
import yaml

from tests.manual.pages import PAGES, RELEASED, examples
from tests.ptf.external import External
from tests.support.checkout import ROOT
from tools import commands_page
from treadle_cli.main import app
from treadle_controller.fabric import FabricSpec, load_fabric
from treadle_core.documents import read_document
from treadle_lab.placement.queue_file import load_queue
from treadle_lab.sim.scenario import load_scenario

COMMAND = typer.main.get_command(app)


def test_the_page_of_commands_is_current():
    assert commands_page.PAGE.read_text() == commands_page.page(), "run `make docs`"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    def anchors(path):
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
        return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]

    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        path = page.parent / name if name else page
        if not path.exists() or (anchor and anchor not in anchors(path)):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("text", examples("yaml"))
def test_a_file_in_the_manual_is_read(text, tmp_path):
    """A few keys by themselves are tried within a small file of the kind that has them."""
    path, keys = tmp_path / "example.yaml", yaml.safe_load(text).keys()
    if keys >= {"switch", "interfaces"}:
        assert External.model_validate(yaml.safe_load(text)).switch.address
    elif "jobs" in keys:
        shutil.copytree(ROOT / "topologies", tmp_path / "topologies")
        path.write_text(text)
        assert load_queue(path).actual_s
    elif keys <= FabricSpec.model_fields.keys():
        path.write_text(text + "generate: {}\n" * keys.isdisjoint({"generate", "links"}))
        assert load_fabric(path).spec.model_fields_set >= keys
    else:
        shutil.copy(ROOT / "examples/scenarios/llama-70b.json", tmp_path)
        rest = {"fabric": "{generate: {}}", "traffic": "[permutation: {size: 1 kB}]"}
        path.write_text(text + "".join(f"{k}: {v}\n" for k, v in rest.items() if k not in keys))
        assert load_scenario(path).workloads
        assert read_document(path).data.keys() >= keys


def command_of(words):
    """Return the command that a line names, and the rest of the line."""
    command = COMMAND
    while words and words[0] in getattr(command, "commands", {}):
        command, words = command.commands[words[0]], words[1:]
    return (command.commands["run"] if command is COMMAND.commands["sim"] else command), words


def parse(words):
    """Have `treadle` check a command line, and run nothing."""
    command, words = command_of(words)
    if hasattr(command, "commands"):
        assert all(word.startswith("-") for word in words), f"no such command: {words}"
    command.parse_args(typer.Context(command), list(words))


@pytest.mark.parametrize("script", examples("sh", lambda code: re.search("treadle |make ", code)))
def test_a_command_line_in_the_manual_is_understood(script):
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars="&|;>")
        lexer.whitespace_split = True
        words = list(lexer)
        if words[:1] == ["make"]:
            assert words[1] in targets
        starts = [
            index
            for index, word in enumerate(words)
            if word.rpartition("bin/")[2] == "treadle"
            and (not index or words[index - 1] in ("sudo", "--", "|", "&&", ";") or "=" in words[0])
        ]
        for start in starts:
            ends = (i for i, word in enumerate(words) if i > start and set(word) <= set("&|;>"))
            parse(words[start + 1 : next(ends, None)])


@pytest.mark.parametrize(
    ("usage", "options"),
    re.findall(r"(?m)^\| `(.*?)` \|(.*)\|$", (RELEASED / "manual/commands.md").read_text()),
)
def test_a_released_command_keeps_its_options_and_requires_nothing_new(usage, options):
    command, rest = command_of(usage.split())
    given = re.findall(r"(?<![\w-])--?[\w-]+", " ".join(rest))
    flags = {flag for each in command.params for flag in each.opts + each.secondary_opts}
    assert {*given, *options.replace("`", "").split()} <= flags
    required_before = [word for word in rest if word.isupper() and not word.startswith("[")]
    assert sum(each.required for each in command.params) <= len(required_before)
