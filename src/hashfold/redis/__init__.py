"""A table kept in Redis or Valkey, for many independent writers."""

try:
    import redis  # noqa: F401
except ImportError as error:
    raise ImportError(
        "hashfold.redis needs redis-py: install hashfold's 'redis' extra, or `pip install redis`"
    ) from error

from hashfold.redis.table import RedisTable

__all__ = ["RedisTable"]
