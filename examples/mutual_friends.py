"""Find the mutual friends of every two friends, from a file with two names on each line.

python examples/mutual_friends.py EDGES [--workers N]
"""

import argparse
import operator

import hashfold as hf


def both_ways(line):
    if line.strip() and not line.startswith("#"):
        one, other = line.split()
        if one != other:
            yield one, other
            yield other, one


def offer_friends(entry):
    """Each friendship hears from both its ends, under the same sorted pair."""
    user, friends = entry
    for friend in friends:
        yield (min(user, friend), max(user, friend)), friends


parser = argparse.ArgumentParser(description="Find the mutual friends of every two friends.")
parser.add_argument("edges")
parser.add_argument("--workers", type=int, default=-1)
args = parser.parse_args()

with open(args.edges, encoding="utf-8") as lines:
    friends_of = hf.run(lines, both_ways, "union")

# `&=` works in place, which is safe: a set is copied before it becomes a key's state.
mutual = hf.run(friends_of.items(), offer_friends, operator.iand, workers=args.workers)

sizes = {pair: len(shared) for pair, shared in mutual.items()}
print(len(sizes), "friendships,", sum(sizes.values()), "mutual friends in all")
for pair in sorted(sizes, key=lambda pair: (-sizes[pair], pair))[:5]:
    print(*pair, "share", sizes[pair])
