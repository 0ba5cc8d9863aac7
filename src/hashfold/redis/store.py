"""The conversation with the server: one table's Redis keys, its scripts and its reads."""

import uuid
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import xxhash
from redis.client import NEVER_DECODE

from hashfold.redis import texts

LAYOUT_VERSION = "1"
STEP_ITEMS = 1000  # Keeps a script brief, and well below the 8,000 items of Lua's unpack.
TOKEN_SECONDS = 24 * 60 * 60
RETRY_SECONDS = 15 * 60  # Every write leaves a marker, so those nobody named go sooner.

_BINARY = {NEVER_DECODE: True}  # The client may have been made with decode_responses=True.
_REFUSALS = {
    "other data": (ValueError, "this token was already used for other data"),
    "overflow": (OverflowError, "an integer total would reach 2**104, the limit of a RedisTable"),
    "deleted": (RuntimeError, "the table was deleted during this write"),
    "forgotten": (
        RuntimeError,
        "the server no longer knows how much of this write it applied: "
        "its marker expired, was evicted or was lost in a restart",
    ),
}

Facts = dict[str, str]


class Step(NamedTuple):
    """What one call of write.lua applies."""

    action: str
    texts: bytes
    states: bytes = b""


def steps(action: str, fields: list[bytes], states: np.ndarray, members: list[bytes]) -> list[Step]:
    """Cut a write into steps, sorted so that a repeat cuts the same ones whatever its order."""
    order = sorted(range(len(fields)), key=fields.__getitem__)
    fields, states = [fields[i] for i in order], states[order]
    return [
        Step(action, texts.NEXT.join(some), their_states.tobytes())
        for some, their_states in zip(_cut(fields), _cut(states), strict=True)
    ] + [Step("members", texts.NEXT.join(some)) for some in _cut(sorted(members))]


class Store:
    """The stored form of one table, as docs/clusters.md describes it."""

    def __init__(self, client: Any, name: str, fold: str) -> None:
        self._client = client
        self._name = name
        self._identity = {"version": LAYOUT_VERSION, "fold": fold}
        # The braces keep a table in one cluster slot. Quoting keeps the name inside them.
        self._prefix = f"{{hashfold:{quote(name, safe=':/')}}}:"
        self._facts, self._states, self._members = map(self._key, ["facts", "states", "members"])
        self._declare_script, self._write_script = (
            client.register_script((files("hashfold.redis") / script).read_bytes())
            for script in ["declare.lua", "write.lua"]
        )
        if not self.facts():  # Opening an existing table needs no right to write.
            self._declare({})

    def facts(self) -> Facts:
        """What is recorded about the table, once it is known to be the one that was opened."""
        recorded = {_text(k): _text(v) for k, v in self._client.hgetall(self._facts).items()}
        self._check(self._identity, recorded)
        return recorded

    def write(self, facts: Facts, steps: list[Step], token: str | None) -> None:
        """Apply the steps that the server has not yet applied under this token."""
        fingerprint = _fingerprint(steps)
        if token is not None:  # write.lua checks too, but only after the facts are recorded.
            known = self._client.hget(self._marker(self.facts().get("id"), token), "fingerprint")
            if known is not None and _text(known) != fingerprint:
                raise self._refusal("other data", token, 0, len(steps))
        started, table_id = self._declare(facts)
        lifetime = RETRY_SECONDS if token is None else TOKEN_SECONDS
        token = uuid.uuid4().hex if token is None else token
        keys = [self._facts, self._states, self._members, self._marker(table_id, token)]
        header = [table_id, fingerprint, started, lifetime]
        done = 0
        while done < len(steps):
            try:
                reply = self._write_script(keys, [*header, done, *steps[done]])
            except BaseException as error:
                error.add_note(
                    f"The write to {self._name!r} may be partly applied. To complete it, repeat "
                    f"it with the same data and token={token!r} within {lifetime // 60} minutes."
                )
                raise
            if not isinstance(reply, int):
                raise self._refusal(_text(reply), token, done, len(steps))
            done = reply

    def __len__(self) -> int:
        return self._client.hlen(self._states)

    def states(self, fields: list[bytes] | None) -> dict[bytes, bytes]:
        """The states of those fields that exist, or of all."""
        found = {}
        if fields is None:
            for page in self._scan("HSCAN", self._states):
                found.update(page)
            return found
        for some in _cut(fields):
            # Not HMGET's `keys=` option: that would let a client-side cache answer.
            states = self._client.execute_command("HMGET", self._states, *some, **_BINARY)
            found.update((f, s) for f, s in zip(some, states, strict=True) if s is not None)
        return found

    def members(self, fields: list[bytes] | None) -> set[bytes]:
        """The set members of these fields, or of all."""
        if fields is None:
            return {member for page in self._scan("ZSCAN", self._members) for member, _ in page}
        found: set[bytes] = set()
        for some in _cut(fields):
            pipeline = self._client.pipeline(transaction=False)
            for field in some:
                bounds = texts.member_range(field)
                pipeline.execute_command("ZRANGEBYLEX", self._members, *bounds, **_BINARY)
            found.update(*pipeline.execute())
        return found

    def _key(self, suffix: str) -> bytes:
        return (self._prefix + suffix).encode("utf-8", "surrogatepass")

    def _marker(self, table_id: str | None, token: str) -> bytes:
        """With the id in its name, a table that is made anew honours no old token."""
        return self._key(f"write:{table_id}:{token}")

    def _refusal(self, reply: str, token: str, done: int, n_steps: int) -> Exception:
        kind, cause = _REFUSALS[reply]
        return kind(
            f"the write to {self._name!r} with token={token!r} stopped after "
            f"{done} of {n_steps} steps: {cause}"
        )

    def _declare(self, facts: Facts) -> tuple[str, str]:
        """Record facts or raise; return the server's clock and the table's id."""
        facts = self._identity | facts
        arguments = [uuid.uuid4().hex, *(item for fact in facts.items() for item in fact)]
        clock, *flat = map(_text, self._declare_script([self._facts], arguments))
        recorded = dict(zip(flat[::2], flat[1::2], strict=True))
        self._check(facts, recorded)
        return clock, recorded["id"]

    def _check(self, facts: Facts, recorded: Facts) -> None:
        for name, value in facts.items():
            if recorded.get(name, value) != value:
                kind = ValueError if name in self._identity else TypeError
                raise kind(
                    f"the Redis table {self._name!r} has {name} {recorded[name]}, not {value}"
                )

    def _scan(self, command: str, key: bytes) -> Iterator[Any]:
        """Pages of items. The server may give an item more than once."""
        cursor = 0
        while True:
            cursor, page = self._client.execute_command(
                command, key, cursor, "COUNT", STEP_ITEMS, **_BINARY
            )
            yield page
            if cursor == 0:
                return


def _cut(items: Sequence | np.ndarray) -> Iterator[Any]:
    return (items[start : start + STEP_ITEMS] for start in range(0, len(items), STEP_ITEMS))


def _fingerprint(steps: list[Step]) -> str:
    digest = xxhash.xxh3_128()
    for step in steps:
        digest.update(b"%d:%b%b" % (len(step.texts), step.texts, step.states))
    return digest.hexdigest()


def _text(reply: bytes | str) -> str:
    return reply.decode() if isinstance(reply, bytes) else reply
