from enum import IntEnum
from typing import Any, final

from numpy.typing import NDArray

class Format(IntEnum):
    NOTHING = 0
    SIGNED = 1
    UNSIGNED = 2
    FLOAT = 3
    BOOL = 4
    BITS = 5
    COUNTER = 6
    WORDS = 7
    LISTS = 8
    TEXT_CELLS = 9
    OFFSETS = 10
    VIEWS = 11
    FIXED_BYTES = 12
    PADDED_BYTES = 13
    PADDED_UCS4 = 14
    STRING_DTYPE = 15

class Blank(IntEnum):
    NO_BLANK = 0
    BLANK_NAN = 1
    BLANK_NAT = 2
    BLANK_NEGATIVE = 3

@final
class Memory: ...

@final
class Source:
    def __new__(cls, format: Format, itemsize: int, blank: Blank = ...) -> Source: ...
    def __len__(self) -> int: ...
    @property
    def length(self) -> int: ...
    @property
    def nullable(self) -> bool: ...
    def add(
        self,
        owner: object,
        length: int,
        data: int,
        stride: int,
        validity: int = 0,
        first_bit: int = 0,
        heap: int = 0,
        heap_size: int = 0,
    ) -> None: ...
    def with_blank(self, blank: Blank) -> Source: ...
    def presence(self) -> Source: ...
    def recoded(self, recodings: list[NDArray[Any]]) -> Source: ...
    def load(self) -> tuple[NDArray[Any], NDArray[Any] | None, object]: ...

def array_source(
    data: NDArray[Any], missing: NDArray[Any] | None, blank: Blank, is_text: bool, owner: object
) -> Source: ...
