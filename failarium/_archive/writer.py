"""Writing an archive. Nothing of the time or the place goes in, so equal cases give equal bytes."""

import zipfile
from typing import BinaryIO

from failarium._archive import members, tape
from failarium._model import decode, manifest
from failarium._model.case import Case, payloads
from failarium._util import limits
from failarium._util.blob import Blob

_UNIX = 3


def write(case: Case, file: BinaryIO) -> None:
    document = case._manifest()
    content = {
        members.MANIFEST: Blob.of(manifest.canonical(document)),
        **{name: case.expected.stream(stream) for stream, name in members.OUTPUT.items()},
        **({members.TAPE: Blob.of(tape.dump(case.tape))} if case.tape.mode else {}),
        **{members.FILES + path: blob for path, blob in payloads(case).items()},
    }
    # Never write what the reader would refuse.
    decode.check_depth(document, "the case's manifest")
    text = content[members.MANIFEST].read().decode()
    decode.check_values(text, "the case's manifest", limits.JSON_VALUES)
    members.check_sizes({name: blob.size for name, blob in content.items()}, "the case")
    executable = {members.FILES + path for path in case.files.executable}
    with zipfile.ZipFile(file, "w") as archive:
        for name, blob in content.items():
            info = zipfile.ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
            info.compress_type = (
                zipfile.ZIP_STORED if name == members.TAPE else zipfile.ZIP_DEFLATED
            )
            info.create_system = _UNIX
            info.external_attr = (0o755 if name in executable else 0o644) << 16
            info.file_size = blob.size
            with archive.open(info, "w") as member:
                member.writelines(blob.chunks())
