"""Extract: a case's files as a folder, to read or to debug in."""

import os
from pathlib import Path

from failarium._model.case import Case
from failarium._runner import workspace
from failarium._util import atomic


def extract(case: Case, folder: str | os.PathLike[str]) -> Path:
    """Write the case's files into `folder`, which must be empty or new. Nothing is run."""
    with atomic.new_folder(Path(folder)) as draft:
        workspace.lay(case.files, draft)
    return Path(folder)
