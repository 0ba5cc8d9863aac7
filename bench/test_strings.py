"""String keys, categories and several key columns."""

from . import data, groupby
from .frame import Frame
from .groupby import Query
from .params import each

N_ROWS = 10_000_000
VOCABULARIES = {
    "short-100": lambda: data.short_strings(100),
    "short-100k": lambda: data.short_strings(100_000),
    "urls-1M": lambda: data.urls(1_000_000),
}
# Each key column's type and number of distinct values.
SEVERAL = {
    "two-integers": [(int, 1000), (int, 100)],
    "two-mixed": [(str, 100), (int, 100)],
    "six-mixed": [(str, 10)] * 3 + [(int, 10)] * 3,
}
SUM = Query.parse("sum v by k")


def strings(vocabulary, form, n_rows):
    words = VOCABULARIES[vocabulary]()
    return Frame(k=data.spell(words, data.uniform(n_rows, len(words)), form), v=data.floats(n_rows))


@each("vocabulary", VOCABULARIES)
def test_arrow(case, vocabulary):
    case.group_by(
        "strings, several keys", strings(vocabulary, "arrow", case.rows(N_ROWS)), SUM, 1.5
    )


@each("vocabulary", ["short-100", "short-100k"])
def test_categories(case, vocabulary):
    frame = strings(vocabulary, "category", case.rows(N_ROWS))
    case.group_by("strings, several keys", frame, SUM, 1.5)


@each("layout", SEVERAL)
def test_columns(case, layout):
    n_rows, keys = case.rows(N_ROWS), {}
    for i, (kind, n_keys) in enumerate(SEVERAL[layout]):
        numbers = data.uniform(n_rows, n_keys, seed=i)
        is_text = kind is str
        keys[f"k{i}"] = (
            data.spell(data.short_strings(n_keys), numbers) if is_text else data.scramble(numbers)
        )
    query = Query(list(keys), [("sum", "v")])
    case.group_by("strings, several keys", Frame(**keys, v=data.floats(n_rows)), query, 1.5)


@each("form", ["StringDType", "U", "object"])
@each("vocabulary", VOCABULARIES, brief=["short-100k"])
def test_numpy(case, vocabulary, form):
    frame = strings(vocabulary, form, case.rows(N_ROWS))
    case.group_by("NumPy strings", frame, SUM, 2, peers=groupby.converting_peers)
