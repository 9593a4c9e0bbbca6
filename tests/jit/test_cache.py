"""Whatever state the cache is in, kernels give the answer of their present source."""

import os
import sys
from pathlib import Path

import pytest
from support import BIN, execute

KERNEL = """
from mapfold.jit.compiler import lean_kernel
from mapfold.sample_constants import STEP

@lean_kernel
def following(number):
    return number + 1 * STEP
"""
PROGRAM = """
import mapfold
mapfold.__path__.append("package")
{}
from mapfold.sample import following
print(following(1))
"""


@pytest.fixture
def answer(file):
    file("package/sample.py", KERNEL), file("package/sample_constants.py", "STEP = 1")

    def run(prelude=""):
        done = execute(BIN / "python", "-B", "-c", PROGRAM.format(prelude), NUMBA_CACHE_DIR=os.path.abspath("cache"))
        assert done.returncode == 0, done.stderr
        return int(done.stdout), "Compiling" in done.stderr

    assert run() == (2, True)
    return run


def change_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 100), change_a_byte])
def test_a_damaged_entry_is_compiled_again_once(answer, damage):
    (entry,) = Path("cache").rglob("*.kernel")
    damage(entry)
    assert [answer(), answer()] == [(2, True), (2, False)]


def test_an_edit_is_seen_even_if_the_save_after_it_fails(answer, file):
    times = os.stat("package/sample.py")
    os.utime(file("package/sample.py", KERNEL.replace("1 *", "2 *")), ns=(times.st_atime_ns, times.st_mtime_ns))
    full_disk = "import resource, signal; signal.signal(25, signal.SIG_IGN); resource.setrlimit(1, (2000, 2000))"
    assert [answer(full_disk), answer(), answer()] == [(3, True), (3, True), (3, False)]
    assert len(list(Path("cache").rglob("*sample*"))) == 1


def test_an_edit_to_a_constant_in_another_file_is_seen(answer, file):
    file("package/sample_constants.py", "STEP = 5")
    assert answer() == (6, True)


@pytest.mark.parametrize(
    "prelude",
    [
        "import numba.core.caching as c; del c.FunctionCache",
        "import sys; sys.modules['numba.core.compiler_lock'] = None",
        "import numba.core.cpu as c; del c.CPUTargetOptions",
    ],
)
def test_a_numba_without_our_internals_compiles_plainly(answer, prelude):
    assert answer("import numba; numba.njit(lambda: 0)(); " + prelude)[0] == 2


def test_kernels_run_where_no_cache_can_be_written():
    program = (
        "import numba.core.caching as c; c.CacheImpl._locator_classes = []; from mapfold.cli.main import main; main()"
    )
    done = execute(BIN / "python", "-c", program, "doctor", "--ranks", 1)
    assert (done.returncode, "compiled in every run" in done.stdout) == (0, True)


@pytest.mark.parametrize("folders", ["[c.UserWideCacheLocator]", "[c.UserProvidedCacheLocator]"])
def test_a_user_who_cannot_write_there_loads_the_installations_kernels(file, folders):
    file("package/sample.py", KERNEL), file("package/sample_constants.py", "STEP = 1")
    read_only = f"import numba.core.caching as c; c.CacheImpl._locator_classes = {folders}"
    runs = [
        execute(BIN / "python", "-c", PROGRAM.format(prelude), NUMBA_CACHE_DIR="", XDG_CACHE_HOME=os.path.abspath(home))
        for prelude, home in ((read_only, "early"), ("", "owner"), (read_only, "late"))
    ]
    assert [(done.stdout, "Compiling" in done.stderr) for done in runs] == [("2\n", True)] * 2 + [("2\n", False)]


def test_an_installed_packages_kernel_follows_its_constants(file):
    program = "from mapfold.runtime import errors; errors._libraries = lambda: ('/',); import pkg; print(pkg.f(1))"
    for step in (1, 20):
        file("pkg/__init__.py", f"from mapfold import toolkit\nstep = {step}\nf = toolkit.compiled(lambda x: x + step)")
        assert execute(sys.executable, "-B", "-c", program).stdout == f"{step + 1}\n"


def test_a_kernel_without_a_file_compiles_plainly():
    program = "from mapfold import toolkit\nprint(toolkit.compiled(lambda x: x + 1)(1))"
    assert execute("sh", "-c", 'echo "$1" | "$0" -', sys.executable, program).stdout == "2\n"
