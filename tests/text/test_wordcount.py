import gzip
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RANKS, data, mapfold, rows

import mapfold as mf

PIECES = [
    " ",
    "\n",
    "\r\n",
    "\t",
    "\v",
    "\f",
    "\x1c",
    "\xa0",
    "a",
    "A",
    "é",
    "Σ",
    "İ",
    "中",
    "sixteen-letters!",
    "x" * 5000,
]


def naive(text):
    counts = Counter(word.decode() for word in text.encode().split())
    return sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))


@given(
    st.lists(st.sampled_from(PIECES), max_size=60).map("".join), st.sampled_from([50, 3000, None]), st.integers(1, 5)
)
def test_counts_match_python(run, file, text, split_bytes, top):
    path = file("text.txt", text)

    def main():
        return [rows(mf.wordcount(path, **options)) for options in ({}, {"lower": True}, {"top": top})]

    assert run(main, split_bytes=split_bytes) == [naive(text), naive(text.lower()), naive(text)[:top]]


@pytest.mark.parametrize("ending", ["", ".gz"])
def test_every_split_size(run, file, ending):
    path = file(f"text{ending}", (gzip.compress if ending else bytes)("\ufeffné a\r\n\r\na b".encode()))
    for size in range(1, 17):
        assert run(lambda: rows(mf.wordcount(path)), split_bytes=size) == [("a", 2), ("b", 1), ("né", 1)]


def test_many_distinct_words_that_differ_late(file):
    text = " ".join(f"{'a-long-common-prefix' * (number % 2)}{number % 90_001:x}" for number in range(250_000))
    assert rows(mf.wordcount(file("text.txt", text), split_bytes=500_000)) == naive(text)
    short = " ".join(f"{chr(33 + n % 90)}{chr(33 + n // 90 % 90)}{chr(33 + n // 8100)}" for n in range(60_000))
    assert rows(mf.wordcount(file("short.txt", short))) == naive(short)  # more words than the table first has room for


@pytest.mark.parametrize(
    ("name", "encoding", "words"),
    [
        ("moby-dick-2701-0.txt", "utf-8-sig", 215_829),  # the published count takes its byte-order mark for a word
        ("don-quijote-2000-8.txt", "latin-1", 384_264),
        ("debian-faq.zh-cn.txt", None, 7307),
    ],
)
def test_books_have_their_published_counts_in_the_same_bytes_on_any_ranks(name, encoding, words):
    path = data(f"text/{name}")
    for size, threads, memory in ((1, 1, None), (1, 2, "1M"), (3, 1, None), (7, 1, "1M")):
        RANKS[size](
            lambda o: mf.wordcount(path, encoding=encoding).write(o),
            f"{size}{threads}.csv.gz",
            threads=threads,
            memory=memory,
        )
    assert len({output.read_bytes() for output in Path().iterdir()}) == 1
    found = rows(mf.wordcount(path, encoding=encoding))
    assert found == naive(path.read_text(encoding or "utf-8"))
    assert sum(count for _, count in found) == words


@pytest.mark.parametrize(
    "content", ["one\nné\n".encode("latin-1"), "one two".encode("utf-16"), "one two".encode("utf-16-le")]
)
def test_another_encoding_is_refused(run, file, content):
    with pytest.raises(mf.InputError, match=r"text.txt, line \d.*encoding="):
        run(mf.wordcount, file("text.txt", content))


def test_the_command(file):
    done = mapfold(
        "wordcount", file("a.txt", "The the, =1"), file("b.txt", "THE =1 end"), "--lower", "--top", 2, "--ranks", 2
    )
    assert done.stdout == "word,count\n'=1,2\nthe,2\n"
    assert mapfold("wordcount", file("empty.txt", "")).stdout == "word,count\n"
