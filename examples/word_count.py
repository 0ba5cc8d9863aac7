"""Print the commonest words of some text files.

python examples/word_count.py FILE... [--workers N]
"""

import argparse

import hashfold as hf


def blocks(paths):
    """A few megabytes of whole lines at a time, so that one large file is shared out too."""
    for path in paths:
        with open(path, "rb") as file:
            while block := file.read(1 << 22):
                yield block + file.readline()


def words(block):
    return hf.Batch(hf.words(block))


parser = argparse.ArgumentParser(description="Print the commonest words of some text files.")
parser.add_argument("files", nargs="+")
parser.add_argument("--top", type=int, default=10)
parser.add_argument("--workers", type=int, default=-1)
args = parser.parse_args()

counts = hf.run(blocks(args.files), words, "count", workers=args.workers)
for word, count in counts.result().largest(args.top).to_dict().items():
    print(count, word.decode(errors="replace"))
