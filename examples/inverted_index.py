"""Index some text files by word, and list those that hold every word of a query.

python examples/inverted_index.py "QUERY WORDS" FILE... [--workers N]
"""

import argparse
import re
from pathlib import Path

import hashfold as hf


def postings(path):
    for word in re.findall(r"\w+", Path(path).read_text(encoding="utf-8", errors="replace")):
        yield word, path


parser = argparse.ArgumentParser(description="List the files that hold every word of a query.")
parser.add_argument("query")
parser.add_argument("files", nargs="+")
parser.add_argument("--workers", type=int, default=-1)
args = parser.parse_args()

# The grouping rule serves the look-ups too, so the query may be in any case.
index = hf.run(args.files, postings, "union", key=str.casefold, workers=args.workers)
found = set(args.files).intersection(*(index.get(word, ()) for word in args.query.split()))
for path in sorted(found):
    print(path)
