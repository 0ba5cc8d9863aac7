from enum import IntEnum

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
