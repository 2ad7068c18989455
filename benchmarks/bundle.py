"""What sealing, sharing and isolation cost.

    python benchmarks/bundle.py [--megabytes 500]

It exits with 1 if sealing or opening passes its bound on memory.
"""

import argparse
import filecmp
import os
import sys
import tempfile
from pathlib import Path

from measure import failarium, medians_ms

import failarium as fa
from failarium._runner.sandbox import bubblewrap

MOST_MIB = 150
FILES = 5


def streaming(folder: Path, megabytes: int) -> bool:
    """Random bytes, which do not compress, so that all of them pass through the cipher."""
    os.environ["FAILARIUM_PASSPHRASE"] = "a dummy passphrase"
    (source := folder / "source").mkdir()
    names = [f"{number}.bin" for number in range(FILES)]
    for name in names:
        with open(source / name, "wb") as file:
            file.writelines(os.urandom(1_000_000) for _ in range(megabytes // FILES))
    bundle, case, opened = folder / "folder.bundle", folder / "case.bundle", folder / "opened"
    steps = {
        "seal a folder": ["bundle", "seal", source, "--out", bundle],
        "open it": ["bundle", "open", bundle, "--out", opened],
        "capture it as a sealed case": ["capture", "--root", source, "--out", case, "true"],
        "verify the sealed case": ["verify", case],
        "list it for sharing": ["share", case],
    }
    within = True
    for label, arguments in steps.items():
        cost = failarium(*arguments)
        print(f"{label:<32}{cost.seconds:>7.1f} s{cost.peak_mib:>7.0f} MiB", flush=True)
        within &= cost.peak_mib < MOST_MIB
    return within and filecmp.cmpfiles(source, opened, names, shallow=False)[0] == names


def isolation() -> None:
    if why := bubblewrap.obstacle():
        print(why)
        return
    case = fa.Case(command=[sys.executable, "-c", "pass"])
    plain, isolated = medians_ms(
        lambda: fa.replay(case), lambda: fa.replay(case, isolate=True), repeats=30
    )
    print(f"replay of an empty Python script: {plain:.0f} ms plain, {isolated:.0f} ms isolated")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    with tempfile.TemporaryDirectory() as folder:
        within = streaming(Path(folder), parser.parse_args().megabytes)
    isolation()
    return int(not within)


if __name__ == "__main__":
    sys.exit(main())
