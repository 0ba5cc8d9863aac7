"""A `RedisTable` against one pipelined HINCRBY a row, on a server of the benchmark's own."""

import shutil
import subprocess
import tempfile
import time
from itertools import count
from pathlib import Path

import pytest

from . import answers, data


@pytest.fixture
def client():
    import redis

    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    with tempfile.TemporaryDirectory() as directory:
        socket = Path(directory, "redis.sock")
        command = ["redis-server", "--port", "0", "--unixsocket", socket, "--save", ""]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as server:
            try:
                deadline = time.monotonic() + 10
                while not socket.exists():
                    assert time.monotonic() < deadline, "redis-server did not start"
                    time.sleep(0.02)
                with redis.Redis(unix_socket_path=str(socket)) as client:
                    yield client
            finally:
                server.terminate()


def test_sum(case, client):
    from hashfold.redis import RedisTable

    n_rows, step = case.rows(1_000_000), 10_000
    keys, values = data.random_keys(n_rows, 100_000), data.uniform(n_rows, 1000, seed=1)
    rows = list(zip(keys.tolist(), values.tolist(), strict=True))
    names = (f"table{number}" for number in count())

    def ours():
        table = RedisTable(client, next(names), "sum")
        table.update(keys, values)
        return table

    def pipelined():
        name, pipeline = next(names), client.pipeline(transaction=False)
        for start in range(0, n_rows, step):
            for key, value in rows[start : start + step]:
                pipeline.hincrby(name, key, value)
            pipeline.execute()
        return name

    def read_back(written):
        if isinstance(written, str):
            return answers.digest({int(k): int(v) for k, v in client.hgetall(written).items()})
        return answers.digest(written.result().to_dict())

    case.against("Redis", ours, {"HINCRBY": pipelined}, 10, read_back)
