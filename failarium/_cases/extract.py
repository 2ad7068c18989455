"""Extract: a case's files as a folder, to read or to debug in."""

import os
from pathlib import Path

from failarium._cases.load import CaseLike, load_case
from failarium._runner import workspace
from failarium._util import atomic


def extract(case: CaseLike, folder: str | os.PathLike[str]) -> Path:
    """Write the case's files into `folder`, which must be empty or new. Nothing is run."""
    files = load_case(case).files
    with atomic.new_folder(Path(folder)) as draft:
        workspace.lay(files, draft)
    return Path(folder)
