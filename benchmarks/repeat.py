"""What repeat adds to each trial of a program that does nothing: python benchmarks/repeat.py"""

import subprocess
import tempfile
from pathlib import Path

from measure import medians_ms

import failarium as fa

TRIALS = 100
CASE = fa.Case(command=["sh", "-c", "true"], predicate=fa.nonzero_exit())


def bare():
    for _ in range(TRIALS):
        subprocess.run(CASE.command, capture_output=True, check=True)


def saved():
    return fa.repeat(CASE, trials=TRIALS, out=tempfile.mkdtemp(dir=home))


with tempfile.TemporaryDirectory() as home:
    times = medians_ms(bare, lambda: fa.repeat(CASE, trials=TRIALS), saved, repeats=7)
    for name, total in zip(["bare", "repeat", "repeat, saved"], times, strict=True):
        each, more = total / TRIALS, (total - times[0]) / TRIALS
        print(f"{name:14} {each:.1f} ms a trial, {more:.1f} ms more, {total / times[0]:.1f} x")
    size = sum(file.stat().st_size for file in Path(saved().path).rglob("*") if file.is_file())
    print(f"{size:,} bytes saved for {TRIALS} trials")
