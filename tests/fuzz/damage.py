"""Damages valid documents, since random input rarely gets past a parser's first check.

The inputs are the same on every run. `FUZZ_TIMES=50 pytest tests/fuzz` tries that many times more.
"""

import copy
import json
import os
import random

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

TIMES = int(os.environ.get("FUZZ_TIMES", "1"))

# Written out, since Python cannot hold or dump some of them.
ODD = [
    *("null", "true", "0", "-1", "1.5", "-0.0", "1e308", "1e999", "NaN", str(2**53), "9" * 5000),
    *('""', '" "', r'"\u0000"', r'"\ud800"', r'"a\r\n\u2028😀"', '".."', '"type"', '"²"'),
    *("[]", "{}", "[null]", "[[]]", '{"": {}}', r'{"\udc00": 1}', '{"type": []}'),
    json.dumps("é" * 600),
    *("[" * depth + "]" * depth for depth in (62, 300, 2000)),
]
_HOLE = "a hole in the document"


def tries(count):
    return settings(
        max_examples=count * TIMES,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )


def positions(value, path=()):
    """The path to each value within, with that value."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key), item
            yield from positions(item, (*path, key))


def dumped(document):
    return json.dumps(document, ensure_ascii=False)


def _holder(document, path):
    for key in path[:-1]:
        document = document[key]
    return document


def replaced(document, path, text, dump=dumped):
    document = copy.deepcopy(document)
    _holder(document, path)[path[-1]] = _HOLE
    return dump(document).replace(dumped(_HOLE), text)


def swept(documents, count, odd=ODD, dump=dumped):
    """Of each odd value at each position, as many as the run has room for."""
    cases = [(each, at, text) for each in documents for at, _ in positions(each) for text in odd]
    for case in random.Random(0).sample(cases, min(count * TIMES, len(cases))):
        yield replaced(*case, dump).encode()


def strung(*pieces, most=12):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


def damaged(documents, odd=ODD, dump=dumped, marks='{}[]",:\\\n\0'):
    """A document as bytes, after parts were moved, dropped or replaced, or its text was cut."""
    inner = [each for document in documents for each in positions(document)]
    keys = st.sampled_from(sorted({path[-1] for path, _ in inner if isinstance(path[-1], str)}))
    parts = st.sampled_from([dumped(value) for _, value in inner])
    values = st.sampled_from(odd) | parts | st.text().map(dumped)
    splices = strung(*marks, most=3).map(str.encode) | st.binary(max_size=3)

    @st.composite
    def strategy(draw):
        document = copy.deepcopy(draw(st.sampled_from(documents)))

        def position():
            return draw(st.sampled_from([path for path, _ in positions(document)]))

        for action in draw(st.lists(st.sampled_from(["drop", "add"]), max_size=3)):
            holder = _holder(document, path := position())
            if action == "drop" and (holder is not document or len(holder) > 1):
                del holder[path[-1]]
            elif isinstance(holder, list):
                holder.insert(path[-1], copy.deepcopy(draw(st.sampled_from(holder))))
            else:
                holder[draw(keys)] = json.loads(draw(parts))
        match draw(st.sampled_from(["keep", "replace", "splice"])):
            case "keep":
                return dump(document).encode()
            case "replace":
                return replaced(document, position(), draw(values), dump).encode()
        data = dump(document).encode()
        at = draw(st.integers(0, len(data)))
        return data[:at] + draw(splices) + data[at + draw(st.sampled_from([0, 1, 9, len(data)])) :]

    return strategy()
