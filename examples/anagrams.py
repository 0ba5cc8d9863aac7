"""Print the words of some text files that are anagrams of each other.

python examples/anagrams.py FILE... [--workers N]
"""

import argparse
import fileinput
import re

import hashfold as hf


def by_letters(line):
    for word in re.findall(r"[^\W\d_]+", line.lower()):
        yield "".join(sorted(word)), word


def families(letters, words):
    """A reducer sees the whole group, so it can leave out those with a single spelling."""
    spellings = list(dict.fromkeys(words))
    if len(spellings) > 1:
        yield letters, spellings


parser = argparse.ArgumentParser(description="Print the anagrams in some text files.")
parser.add_argument("files", nargs="+")
parser.add_argument("--workers", type=int, default=-1)
args = parser.parse_args()

with fileinput.input(args.files, encoding="utf-8", errors="replace") as lines:
    for _, spellings in hf.map_reduce(lines, by_letters, families, workers=args.workers):
        print(*spellings)
