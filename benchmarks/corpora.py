"""Inputs that take minutes to make, kept under build/: sentence embeddings, and a corpus with near copies."""

import gzip
import json
import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.harness import DATA

KEPT = Path(__file__).resolve().parents[1] / "build" / "inputs"
MODEL = "Xenova/all-MiniLM-L6-v2"


def _novels():
    names = {"moby-dick-2701-0.txt": "utf-8", "don-quijote-2000-8.txt": "latin-1"}
    return [(DATA / "text" / name).read_text(encoding) for name, encoding in names.items()]


def sentences():
    """Those of two novels, and the titles of papers."""
    found = [" ".join(one.split()) for text in _novels() for one in re.split(r"(?<=[.!?])\s", text)]
    found += re.findall(
        r'(?m)^"[^"]*","([^"]*)"', (DATA / "similarity" / "dblp-acm" / "DBLP2.csv").read_text("latin-1")
    )
    return sorted(dict.fromkeys(found), key=len)


def sentence_embeddings():
    """all-MiniLM-L6-v2's unit vectors of 384 values, for the first 128 tokens of each sentence."""
    if not (path := KEPT / "sentences.npy").exists():
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = len(os.sched_getaffinity(0))
        model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), settings)
        tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
        texts, parts = sentences(), []
        for top in range(0, len(texts), 64):
            batch = tokenizer.encode_batch(texts[top : top + 64])
            ids, mask = np.array([one.ids for one in batch]), np.array([one.attention_mask for one in batch])
            longest = mask.sum(axis=1).max()
            ids, mask = ids[:, :longest].copy(), mask[:, :longest].copy()
            tokens = model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
            parts.append((tokens * mask[..., None]).sum(axis=1))
        vectors = np.random.default_rng(0).permutation(np.vstack(parts))
        KEPT.mkdir(parents=True, exist_ok=True)
        np.save(path, (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32))
    return np.load(path)


def _words():
    """Those of two novels and of 20 Newsgroups, in order, as numbers; and what each number stands for."""
    with gzip.open(DATA / "similarity" / "20newsgroups-train.tab.gz", "rt") as file:
        coded = pa.array(" ".join([*_novels(), file.read()]).split(), pa.large_string()).dictionary_encode()
    return coded.indices.to_numpy(), coded.dictionary


class PageMaker:
    """Makes pages by a Markov chain, in which a word is followed as one of its occurrences in real text is."""

    def __init__(self):
        self.random, (self._text, self._vocabulary) = np.random.default_rng(0), _words()
        self._followers = np.roll(self._text, -1)[np.argsort(self._text, kind="stable")]
        self._counts = np.bincount(self._text)

    def pages(self, lengths):
        starts, words = np.cumsum(self._counts) - self._counts, np.empty((100, sum(lengths) // 100 + 1), np.int32)
        words[0] = self.random.choice(self._text, words.shape[1])
        for place in range(1, len(words)):
            words[place] = self._followers[
                starts[words[place - 1]] + self.random.integers(self._counts[words[place - 1]])
            ]
        return np.split(words.T.ravel(), np.cumsum(lengths))[:-1]

    def edited(self, page, share):
        is_changed = self.random.random(len(page)) < share
        return np.where(is_changed, self._text[self.random.integers(len(self._text), size=len(page))], page)

    def write(self, path, pages, families):
        ends = np.cumsum([0, *map(len, pages)])
        words = pa.LargeListArray.from_arrays(ends, self._vocabulary.take(np.concatenate(pages)))
        texts = pc.binary_join(words, pa.scalar(" ", pa.large_string())).to_pylist()
        with open(path, "w", encoding="utf-8") as file:
            for number, (text, family) in enumerate(zip(texts, families, strict=True)):
                record = {"id": f"{Path(path).stem}-{number}", "family": int(family), "text": text}
                file.write(json.dumps(record, ensure_ascii=False) + "\n")


def web_pages(files):
    """A folder of JSON Lines, in files of 6,000 pages and about 26 MB.

    A fifth of the pages are copies of an earlier one, with up to 4% of the words changed, and have its `family`.
    A third of the others end in one of 200 footers.
    """
    if not (folder := KEPT / f"pages-{files}").exists():
        maker, pages, families = PageMaker(), [], []
        footers, random = maker.pages([80] * 200), maker.random
        (partial := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
        for file in range(files):
            for page in maker.pages(random.lognormal(6.3, 0.8, 6000).astype(int) + 20):
                if pages and random.random() < 0.2:
                    families.append(families[source := random.integers(len(pages))])
                    pages.append(maker.edited(pages[source], 0.04 * random.random()))
                else:
                    families.append(len(pages))
                    pages.append(np.append(page, footers[random.integers(200)]) if random.random() < 1 / 3 else page)
            maker.write(partial / f"{file:04}.jsonl", pages[-6000:], families[-6000:])
        partial.rename(folder)
    return folder
