"""What commands say of themselves: their help, and that they are still running."""

import re

import pytest
import typer

from conftest import ROOT
from gpuvet.commands.cli import app
from gpuvet.plugin.options import usage


def test_the_manual_names_every_option():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    commands = typer.main.get_command(app).commands.values()
    helps = " ".join([usage(), *(flag for command in commands for each in command.params for flag in each.opts)])
    offered, named = (set(re.findall(r"--[a-z][a-z-]*", text)) for text in (helps, manual))
    assert {"--shard", "--lockstep"} <= offered <= named


def test_no_commands_summary_is_cut_short(project):
    project.env["COLUMNS"] = "80"
    commands = project.gpuvet("--help").text.partition("Commands:")[2]
    assert "doctor" in commands and "..." not in commands


@pytest.mark.slow
def test_a_silent_command_says_that_it_is_still_running(project):
    project.write("gpuvet.toml", '[targets.mute]\nkind = "command"\nprefix = "sh -c \'cat >/dev/null\'"\n')
    with project.start("doctor", "--target=mute") as process:
        told = any("gpuvet: doctor is still running, after" in line for line in process.stdout)
        process.terminate()
    assert told
