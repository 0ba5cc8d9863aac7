"""Total a column by key in a Parquet file larger than memory, resuming after a crash.

python examples/parquet_stream.py FILE KEY VALUE CHECKPOINT [--workers N]

Needs pyarrow. The checkpoint is a pickle: load only one that you wrote.
"""

import argparse
import pickle
from pathlib import Path

import pyarrow.parquet as pq

import hashfold as hf

parser = argparse.ArgumentParser(description="Total a Parquet column by key, with checkpoints.")
parser.add_argument("file", type=Path)
parser.add_argument("key")
parser.add_argument("value")
parser.add_argument("checkpoint", type=Path)
parser.add_argument("--every", type=int, default=32, help="row groups between checkpoints")
parser.add_argument("--workers", type=int, default=1)
args = parser.parse_args()


def read_row_group(index):
    rows = pq.ParquetFile(args.file).read_row_group(index, columns=[args.key, args.value])
    return hf.Batch(rows[args.key], rows[args.value])


status = args.file.stat()
task = (args.file.resolve(), status.st_size, status.st_mtime_ns, args.key, args.value)
done, totals = 0, hf.Table("sum")
if args.checkpoint.exists():
    saved_task, done, totals = pickle.loads(args.checkpoint.read_bytes())
    if saved_task != task:
        parser.error(f"{args.checkpoint} belongs to another file, an older one or other columns")
    print(f"resuming after {done} row groups")

remaining = range(done, pq.ParquetFile(args.file).num_row_groups)
for start in range(0, len(remaining), args.every):
    row_groups = remaining[start : start + args.every]
    hf.run(row_groups, read_row_group, "sum", workers=args.workers, into=totals)
    # A rename is atomic, so a crash leaves the old checkpoint or the new one.
    draft = Path(f"{args.checkpoint}.draft")
    draft.write_bytes(pickle.dumps((task, row_groups.stop, totals)))
    draft.replace(args.checkpoint)

for key, total in totals.result().largest(10).to_dict().items():
    print(key, total)
