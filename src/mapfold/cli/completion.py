"""`mapfold --install-completion`."""

import os
import shlex
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from mapfold.runtime.errors import InputError

#: Within the home folder: where a shell's script goes, and the file that must load it, if the shell will not.
_PLACES = {
    "bash": (".bash_completions/mapfold.sh", ".bashrc"),
    "zsh": (".zfunc/_mapfold", ".zshrc"),
    "fish": (".config/fish/completions/mapfold.fish", None),
}


def install(command: click.Command) -> Path:
    """Returns the script that it wrote."""
    shell = os.path.basename(os.environ.get("SHELL", ""))
    if shell not in _PLACES or not (completer := get_completion_class(shell)):
        raise InputError(f"there is no completion for the shell {shell!r}; set SHELL to one of {', '.join(_PLACES)}")
    place, profile = _PLACES[shell]
    script = Path.home() / place
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(completer(command, {}, "mapfold", "_MAPFOLD_COMPLETE").source(), encoding="utf-8")
    if profile:
        loading = "autoload -Uz compinit; compinit; " if shell == "zsh" else ""
        line = os.fsencode(f"{loading}source {shlex.quote(str(script))}\n")
        with open(Path.home() / profile, "a+b") as file:
            file.seek(0)
            if line not in file.read():
                file.write(b"\n" + line)
    return script
