"""`words` splits exactly as `str.split` and `bytes.split` do."""

import sys
from collections import Counter

import pytest

import hashfold as hf

SPACES = [chr(code) for code in range(sys.maxunicode + 1) if chr(code).isspace()]
# Characters that look like spaces, or whose UTF-8 shares bytes with a space's.
NEAR_SPACES = list("\0\x08\x0e\x1b\x7f\x84\x86\xa1à…\u180e\u200b\u2027\u2060\u3001\ufeff")
ALPHABETS = {
    "ascii": [*"ab \t\n\r\v\f\x1c\x1f\0", "long" * 5],
    "latin-1": [*"aé \x85\xa0\xff"],
    "unicode": [*SPACES, *NEAR_SPACES, *"ab日😀" * 5, "long" * 5],
    "surrogates": [*"a \u2003\ud800\udfff"],
    "bytes": [bytes([code]) for code in b"ab \t\n\r\v\f\x1c\x1f\0\x85\xa0\xc2\xff"] + [b"long" * 5],
}


def assert_splits(text):
    codes, uniques = hf.factorize(hf.words(text))
    assert uniques[codes].tolist() == text.split(), text


@pytest.mark.parametrize("text", ["", " ", "a", " a", "a ", "a  b\n", "x" * 100_000])
def test_edges(text):
    assert_splits(text)
    assert_splits(text.encode())


@pytest.mark.parametrize("name", ALPHABETS)
def test_fuzz(name, rng):
    alphabet = ALPHABETS[name]
    for _ in range(300):
        assert_splits(alphabet[0][:0].join(rng.choices(alphabet, k=rng.randrange(80))))


def test_every_code_point_is_a_space_or_not():
    codes = [*range(0xD800), *range(0xE000, 0x11000), sys.maxunicode]
    assert_splits("x".join(map(chr, codes)))


def test_words_are_a_column_like_any_other(rng, thresholds):
    text = " ".join("w" * rng.randrange(20) + str(rng.randrange(40)) for _ in range(3000))
    words, expected = hf.words(text), Counter(text.split())
    assert len(words) == 3000
    assert list(hf.fold(words, threads=3).to_dict().items()) == list(expected.items())
    assert hf.fold([0] * 3000, words, "union").to_dict() == {0: set(expected)}
    assert hf.Table().update(words).update(text.split()) == expected + expected
