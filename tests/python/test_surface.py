import re
import shutil
import subprocess
from pathlib import Path

import pytest
import surface
from programs import command


def test_nothing_that_was_released_has_changed_or_been_added_unawares():
    pinned = set((Path(__file__).parent / "surface.txt").read_text().splitlines())
    present = set(surface.lines())
    assert pinned - present == set(), "programs rely on these"
    assert present - pinned == set(), "to keep these for ever, write surface.txt with surface.py"


def test_the_library_exports_the_headers_functions_alone():
    declared = re.findall(r" (quern_\w+)\(", "\n".join(surface.c_declarations()))
    assert sorted(surface.exported_symbols()) == sorted(declared)


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("quern tr", "transcribe"),
        ("quern run m --te", "--temp --temperature"),
        ("quern run m ./", ""),
    ],
)
def test_bash_completes_commands_and_flags(words, offered):
    ask = 'COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _quern; echo "${COMPREPLY[*]}"'
    script = command("completions", "bash") + ask
    assert (
        subprocess.check_output(["bash", "-c", script, "bash", *words.split()], text=True).strip()
        == offered
    )


@pytest.mark.skipif(not shutil.which("fish"), reason="there is no fish")
def test_fish_completes_flags_with_their_help():
    script = command("completions", "fish") + "complete -C 'quern run m --cont'"
    offered = subprocess.check_output(["fish", "--no-config", "-c", script], text=True)
    assert offered.startswith("--context\tTokens in a sequence") and "model's own" in offered


@pytest.mark.skipif(not shutil.which("zsh"), reason="there is no zsh")
def test_zsh_is_offered_flags_with_their_help():
    typed = "_describe() { print -rl -- ${(P)2} }; words=(quern run -); CURRENT=3; PREFIX=-\n"
    offered = subprocess.check_output(
        ["zsh", "-fc", typed + command("completions", "zsh")], text=True
    )
    assert "--seed:Makes the draws repeatable" in offered.splitlines()
