"""What a case costs: importing the library, 500 MB of content, one trial, and a real workspace.

python benchmarks/cases.py [import] [memory] [trial] [workspace]
"""

import itertools
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from functools import partial
from pathlib import Path

from measure import failarium, medians_ms

import failarium as fa

MEGABYTES = 500


def import_cost(folder: Path) -> None:
    def python(code: str) -> None:
        subprocess.run([sys.executable, "-c", code], check=True, cwd=folder)

    scripts = "pass", "import failarium", "from failarium import capture, replay"
    bare, imported, used = medians_ms(*(partial(python, code) for code in scripts), repeats=21)
    print(f"import failarium adds {imported - bare:.0f} ms to a bare start of {bare:.0f} ms")
    print(f"loading capture and replay adds {used - bare:.0f} ms")


def memory(folder: Path) -> None:
    def peaks(root: Path, *command: str) -> list[float]:
        case = root.with_suffix(".failarium")
        captured = failarium("capture", "--root", root, "--out", case, "--", *command)
        return [
            cost.peak_mib for cost in (captured, *map(failarium, ["verify", "replay"], [case] * 2))
        ]

    small, big, loud = (Path(tempfile.mkdtemp(dir=folder)) for _ in range(3))
    rng = random.Random(0)
    with open(big / "data.bin", "wb") as file:
        file.writelines(rng.randbytes(1_000_000) for _ in range(MEGABYTES))
    base = peaks(small, "true")
    lines = f"seq 100000000 | head -c {MEGABYTES}000000"
    print(f"{'peak MiB (times an empty case)':32}{'capture':>13}{'verify':>13}{'replay':>13}")
    for label, found in {
        f"a {MEGABYTES} MB file": peaks(big, "cksum", "data.bin"),
        f"{MEGABYTES} MB of output": peaks(loud, "sh", "-c", lines),
    }.items():
        cells = (
            f"{peak:.0f} ({peak / empty:.1f})" for peak, empty in zip(found, base, strict=True)
        )
        print(f"{label:32}" + "".join(f"{cell:>13}" for cell in cells))


def trial(folder: Path) -> None:
    """All of minimize's time, divided by its runs, beside spawning the command as often."""
    rng = random.Random(0)
    words = [f"{rng.getrandbits(32):08x}" for _ in range(200)]
    command = ["sh", "-c", f"[ $(grep -cE '{'|'.join(words[5::20])}' data.txt) = 10 ] && exit 7"]
    (folder / "data.txt").write_text("\n".join(words))
    small = fa.capture(command, root=folder)
    for n in range(2000):
        (folder / f"unread-{n}.txt").write_bytes(rng.randbytes(4000))
    large = fa.capture(command, root=folder)

    def per_trial(case: fa.Case) -> float:
        moments: list[float] = []
        fa.minimize(case, on_step=lambda _: moments.append(time.perf_counter()))
        return 1000 * (moments[-1] - moments[0]) / (len(moments) - 1)

    spawn = partial(subprocess.run, command, cwd=folder, capture_output=True)
    rounds = [
        (*medians_ms(spawn, repeats=150), per_trial(small), per_trial(large)) for _ in range(5)
    ]
    bare, ours, from_large = map(statistics.median, zip(*rounds, strict=True))
    print(f"a trial takes {ours:.1f} ms, {ours - bare:.1f} ms more than spawning its command")
    print(f"with 2,000 more files in the original it takes {from_large / ours:.2f} times as long")


TASK = """\
import json, os
import jsonschema

schema = {"type": "object", "properties": {"total": {"type": "number"}}}
if os.environ.get("SHOP_VALIDATE") == "yes":
    for order in json.load(open(os.environ["SHOP_ORDERS"])):
        jsonschema.Draft202012Validator(schema).validate(order)
"""


def workspace(folder: Path) -> None:
    """The standard library's sources, 100 variables, and 1 MB of orders of which one is bad."""
    library = Path(sysconfig.get_path("stdlib"))
    sources = (path for path in sorted(library.rglob("*.py")) if "site-packages" not in path.parts)
    for path in itertools.islice(sources, 2000):
        copy = folder / "vendor" / path.relative_to(library)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    rng = random.Random(0)
    orders = [
        {"id": f"A-{n}", "total": rng.randrange(900), "note": f"{rng.getrandbits(256):064x}"}
        for n in range(9200)
    ]
    rng.choice(orders)["total"] = "1,299.00"
    (folder / "orders.json").write_text(json.dumps(orders))
    (folder / "task.py").write_text(TASK)
    os.environ.update({f"SHOP_SETTING_{n}": f"value {n}" for n in range(98)})
    os.environ.update(SHOP_VALIDATE="yes", SHOP_ORDERS="orders.json")

    started = time.perf_counter()
    case = fa.capture([sys.executable, "task.py"], root=folder, env=["SHOP_*"])
    print(f"captured in {time.perf_counter() - started:.1f} s: {case}")
    result = fa.minimize(case)
    print(
        f"{result.original_size:,} to {result.size:,} bytes, "
        f"{result.calls} runs, {result.seconds:.1f} s"
    )
    print(f"kept {[*result.case.files, *result.case.env]}, {result.case.files['orders.json']!r}")


if __name__ == "__main__":
    parts = {"import": import_cost, "memory": memory, "trial": trial, "workspace": workspace}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
