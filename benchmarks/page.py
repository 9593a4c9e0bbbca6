"""The performance page. A paragraph that opens with a benchmark's name is followed by that benchmark's tables."""

import re
from pathlib import Path

PATH = Path(__file__).resolve().parents[1] / "docs" / "performance.md"

#: What the running benchmark has printed.
lines = []


def show(line):
    lines.append(line)
    print(line, flush=True)


def replace_tables(name, new):
    pattern = rf"(?m)(^`{re.escape(name)}`.*\n(?:.+\n)*\n)(?:\|.*\n(?:\n(?=\|))?)+"
    text, count = re.subn(
        pattern, lambda found: found[1] + "\n".join(new).strip() + "\n", PATH.read_text(encoding="utf-8")
    )
    assert count == 1, f"{PATH} has no place for {name}"
    PATH.write_text(text, encoding="utf-8")
