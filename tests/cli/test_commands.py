import json
import os
import pty
import subprocess
from pathlib import Path

import pytest
from support import BIN, TIMEOUT, execute, mapfold


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    ("text", "output", "message"),
    [
        (None, "out.csv", "edges.txt: no such file"),
        ("", "out.csv", "edges.txt is empty"),
        ("a b 1\nb a 2\nb", "out.csv", "edges.txt, line 3: expected 3 field(s)"),
        ("a b 1\nb a nan\n", "out.csv", "edges.txt, line 2: the weight"),
        ("a b 1\nb a -2\n", "out.csv", "cycle of negative length"),
        # The input is bad too, so these show that the output is checked first.
        ("", "absent/out.csv", "cannot write absent/out.csv: No such file or directory; create its folder"),
        ("", "/proc/out.csv", "cannot write /proc/out.csv"),
        ("", "out.docx", "cannot write out.docx: it has the ending .docx"),
        ("", "edges.txt", "also reads or writes that file"),
    ],
)
def test_bad_input_is_one_message_and_status_2(file, ranks, text, output, message):
    file("out.csv", "earlier")
    if text is not None:
        file("edges.txt", text)
    before = sorted(os.listdir())
    done = mapfold("distances", "edges.txt", "-o", output, "--ranks", ranks, "--quiet", status=2)
    assert message in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert (sorted(os.listdir()), Path("out.csv").read_text()) == (before, "earlier")


def test_a_pipe_gets_csv_and_the_summary_goes_to_standard_error(file):
    file("edges.txt", "a b\n")
    arguments = ["distances", "edges.txt", "--undirected"]
    for done in (mapfold(*arguments), execute(BIN / "mpiexec", "-n", 2, BIN / "mapfold", *arguments)):
        assert done.stdout == "source,target,distance\na,b,1\nb,a,1\n"
        assert done.stderr.count("edges.txt: 2 nodes, undirected, unweighted") == 1
    assert mapfold(*arguments, "--quiet").stderr == ""


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    process = subprocess.Popen([BIN / "mapfold", *map(str, arguments)], stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    screen = b""
    with open(ours, "rb", buffering=0) as terminal:
        try:
            while chunk := terminal.read(4096):
                screen += chunk
        except OSError:  # how Linux says that the other end has closed
            pass
    assert process.wait(TIMEOUT) == 0
    return screen.decode()


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_terminal_gets_the_first_rows_with_users_text_as_text(file, ranks):
    file("edges.txt", "[bold]a \x1b]0;x\x07\n" + "".join(f"n{n} n{n + 1}\n" for n in range(10, 40)))
    screen = on_a_terminal("distances", "edges.txt", "--directed", "--ranks", ranks)
    assert all(text in screen for text in ("[bold]a", r"\x1b]0;x\x07", "the first 20 rows"))
    assert "\x07" not in screen


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_slow_job_shows_a_progress_bar(file, ranks):
    file(
        "job.py",
        "import time, mapfold as mf\n"
        "mf.Pairs.from_items(enumerate(range(20))).map(lambda *_: time.sleep(.1)).collect()",
    )
    assert "━" in on_a_terminal("run", "job.py", "--ranks", ranks)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_closed_pipe_ends_quietly_and_a_full_one_with_a_message(ranks):
    generate = f"{BIN / 'mapfold'} generate table --rows 500000 --columns 2 --ranks {ranks}"
    done = execute("sh", "-c", f"{generate} | head -n 1")
    assert (done.stdout, done.stderr) == ("x1,x2,y\n", "")
    done = execute("sh", "-c", f"{generate} > /dev/full")
    assert (done.returncode, done.stderr.count("\n"), "No space left" in done.stderr) == (2, 1, True)


def test_the_file_of_names_does_not_replace_an_input(file):
    file("e.nodes.txt", "a b\n")
    assert "also reads" in mapfold("distances", "e.nodes.txt", "--directed", "-o", "e.npy", status=2).stderr


def test_stats():
    mapfold("generate", "graph", "--nodes", 400, "--edges", 4000, "-o", "graph.csv")
    mapfold(
        "distances",
        "graph.csv",
        "--method",
        "squaring",
        "--ranks",
        2,
        "--threads",
        1,
        "-o",
        "d.npy",
        "--stats",
        "s.json",
    )
    stats = json.loads(Path("s.json").read_text())
    assert (stats["ranks"], stats["threads"], stats["method"]) == (2, 1, "squaring")
    assert (stats["bytes_spilled"], stats["tasks_restored"]) == (0, 0)
    assert {"read", "map", "collate", "reduce", "write"} <= stats["phases"].keys()
    for measure in ("bytes_sent", "tasks_run"):
        assert stats[measure] == sum(sum(phase[measure]) for phase in stats["phases"].values()) > 0
    per_rank = [sum(phase["seconds"][rank] for phase in stats["phases"].values()) for rank in range(2)]
    assert max(per_rank) == pytest.approx(stats["seconds"], abs=1e-3)


def test_a_script_gets_its_own_options_whole(file):
    own = ["-query", "x", "-depth", "3", "--title", "-q x", "-seq"]
    done = mapfold("run", "-q", file("s.py", "import sys; print(sys.argv[1:])"), *own, "--", "-q", "-h")
    assert (done.stdout, done.stderr) == (f"{[*own, '-q', '-h']}\n", "")
    assert "there is no option --rank" in mapfold("run", "--rank", 2, "s.py", status=2).stderr


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("route g.csv -5 -7", "last, after --"),
        ("--ranks 2 pagerank g.csv", "after the command"),
        ("pagerank g.csv -directed", "two hyphens"),
        ("pagerank g.csv --damping", "see mapfold pagerank --help"),
        ("pagerank g.csv -o -", "leave it out"),
        ("tree", "importances"),
    ],
)
def test_a_slip_in_the_command_gets_a_hint(file, words, hint):
    file("g.csv", "1,2\n2,1\n")
    done = mapfold(*words.split(), status=2)
    assert hint in done.stdout + done.stderr
