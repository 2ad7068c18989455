"""Repeat: how often does a case fail?"""

import os
from typing import Unpack

from failarium._archive.saved_runs import MOST_TRIALS
from failarium._cases.load import warn_of_plain_copy
from failarium._model.case import Case
from failarium._util.keywords import spelled_out
from failarium._util.validators import check_count
from failarium._workflows.experiments.experiment import (
    Experiment,
    Subject,
    TrialOptions,
    case_or_command,
)
from failarium._workflows.experiments.run_result import Run


@spelled_out
def repeat(
    case: Subject,
    *,
    trials: int = 10,
    root: str | os.PathLike[str] = ".",
    **options: Unpack[TrialOptions],
) -> Run:
    """Run `case` a fixed number of times, and count the verdicts. Ctrl-C returns those so far.

    Each trial finds its index, counted from 0, in the variable `FAILARIUM_TRIAL`. `TrialOptions`
    describes the options that are not listed here.

    Args:
        case: A case, its path, or a command to capture first. A command fails by any exit code
            but 0.
        root: The folder in which a command is captured.
    """
    check_count("trials", trials, most=MOST_TRIALS)
    subject = case_or_command(case)
    experiment = Experiment.of(options, homes=[] if isinstance(subject, Case) else [root])
    warn_of_plain_copy(case, experiment.out)
    tried = experiment.case(subject, root)
    if tried.faults or experiment.settings.live:
        experiment = experiment.changing(tried)
    return experiment.sample(tried, lambda _: trials)
