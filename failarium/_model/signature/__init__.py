"""What makes two failures the same one: the chain of errors, less what varies by chance.

A larger case is better than one that has lost its cause, so a doubtful error counts. But what
changes from run to run, or with the amount of input, must not count, or nothing would shrink.

Output is read in three steps:

1. `python_tracebacks` and `stack_traces` find each printed trace, with its causes. `runners` finds
   a test runner's report, which counts as one trace.
2. `chain` picks the traces and plain lines that explain how the run ended.
3. `value` describes each of those errors by its message and its place, through `masks`.

Lines are cut to a fixed length, and each is visited a fixed number of times. So the time is linear.
"""

from failarium._model.signature.masks import HOME, ROOT, TEMP
from failarium._model.signature.value import Signature

__all__ = ["HOME", "ROOT", "TEMP", "Signature"]
