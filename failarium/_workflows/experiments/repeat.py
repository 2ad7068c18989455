"""Repeat: how often does a case fail?"""

import os
from typing import Unpack

from failarium._archive.saved_runs import MOST_TRIALS
from failarium._model.case import Case, Command
from failarium._traffic.options import Matching
from failarium._util.validators import check_count
from failarium._workflows.experiments.experiment import Experiment, TrialOptions
from failarium._workflows.experiments.run_result import Run


def repeat(
    case: Case | Command,
    *,
    trials: int = 10,
    root: str | os.PathLike[str] = ".",
    timeout: float | None = None,
    matching: Matching = "strict",
    **options: Unpack[TrialOptions],
) -> Run:
    """Run `case` a fixed number of times, and count the verdicts. Ctrl-C returns those so far.

    Each trial finds its index, counted from 0, in the variable `FAILARIUM_TRIAL`.

    Args:
        case: A case, or a command to capture first. A command fails by any exit code but 0.
        root: The folder in which a command is captured.
        timeout: Seconds for each trial, in place of the case's own timeout.
        matching: "loose" lets model requests differ from the recorded ones.
        predicate: What counts as the failure, in place of the case's own.
        checkpoint: What shows that the real check ran, in place of the case's own.
        healthy_exits: The exit codes with which a trial may count as "not seen". By default, any.
        inconclusive_exits: The exit codes by which the program says that it cannot tell.
        program: A command, or a function of the case, to run in place of the case's command.
        adapters: Adapters that are not installed, to try first.
        isolate: Run in a sandbox with no home folder and no network, or else not at all.
        clock: Start each trial's clock at `case.captured_at`.
        jobs: How many trials run at once.
        executor: Runs the trials, in place of threads.
        max_output: Bytes allowed in each stream of a trial. More make it inconclusive. By
            default 16 MiB, or twice what was captured if that is more.
        max_total_output: Bytes of distinct output after which a run ends with the status
            "limit". By default 16 times `max_output`.
        capture: Options of `capture`, such as `{"env": ["MODEL"]}`, for a command.
        out: A new or empty folder to save the run in. Each trial is there as soon as it ends.
        on_trial: Called as each trial ends.
    """
    check_count("trials", trials, most=MOST_TRIALS)
    homes = [] if isinstance(case, Case) else [root]
    experiment = Experiment(matching=matching, homes=homes, **options)
    return experiment.sample(experiment.case(case, root, timeout), lambda _: trials)
