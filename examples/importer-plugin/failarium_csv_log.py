"""An importer for a gateway's CSV log, which has a row for each question and its answer."""

import csv
from collections.abc import Iterator

from failarium import sdk

COLUMNS = "session,model,question,answer"


class CsvLog:
    def recognises(self, trace: sdk.TraceFile, /) -> bool:
        with trace.path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.readline(100).strip() == COLUMNS

    def read(self, trace: sdk.TraceFile, /) -> Iterator[sdk.TracedCall]:
        with trace.path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            try:
                for row in csv.DictReader(file, restval=""):
                    asked = sdk.Message(role="user", text=row["question"])
                    yield sdk.TracedCall(
                        run=row["session"],
                        request=sdk.Conversation(model=row["model"], messages=(asked,)),
                        response=sdk.Answer(text=row["answer"]),
                        missing=("the history before each question",),
                    )
            except csv.Error as error:
                raise ValueError(error) from None
