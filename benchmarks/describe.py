"""What an adapter adds to the cost of parsing a long request: python benchmarks/describe.py"""

import json
import sys
import timeit
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.answers import PROTOCOLS

TURNS, RESULT_BYTES = 200, 2000
SOURCE = Path(json.decoder.__file__).read_text()


def best(function):
    return min(timeit.repeat(function, number=10, repeat=30)) / 10


for protocol in PROTOCOLS:
    history = [protocol.user("Read every file.")]
    for turn in range(TURNS):
        result = SOURCE[turn * 20 :][:RESULT_BYTES]
        history += protocol.turn([(f"call_{turn:024}", "read", {"path": f"{turn}.py"}, result)])
    request = protocol.request(history)
    answer = protocol.answer(None, [("read", {"path": "last.py"})], stream=False)
    parse = best(partial(json.loads, request.body))
    describe = best(partial(protocol.adapter.describe, request, answer))
    name = type(protocol.adapter).__name__
    print(f"{name:18} {request.size // 1000} kB  {describe * 1e3:.1f} ms  {describe / parse:.1f} x")
