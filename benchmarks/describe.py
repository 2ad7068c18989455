"""What an adapter adds to the cost of parsing a long request: python benchmarks/describe.py"""

import json
import sys
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from measure import medians_ms

from support.answers import PROTOCOLS

TURNS, RESULT_BYTES = 200, 2000
SOURCE = Path(json.decoder.__file__).read_text()


for protocol in PROTOCOLS:
    history = [protocol.user("Read every file.")]
    for turn in range(TURNS):
        result = SOURCE[turn * 20 :][:RESULT_BYTES]
        history += protocol.turn([(f"call_{turn:024}", "read", {"path": f"{turn}.py"}, result)])
    request = protocol.request(history)
    answer = protocol.answer(None, [("read", {"path": "last.py"})], stream=False)
    parse, describe = medians_ms(
        partial(json.loads, request.body),
        partial(protocol.adapter.describe, request, answer),
        repeats=300,
    )
    name = type(protocol.adapter).__name__
    print(f"{name:18} {request.size // 1000} kB  {describe:.1f} ms  {describe / parse:.1f} x")
