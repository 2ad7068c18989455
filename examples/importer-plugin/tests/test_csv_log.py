import pytest
from failarium_csv_log import CsvLog

import failarium as fa
from failarium.testing import check_importer

LOG = "session,model,question,answer\ns1,small,Where is A-1?,On its way.\ns2,small,Hello,Hi\n"


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    return tmp_path / "log.csv"


def test_it_keeps_the_contract(log):
    check_importer(CsvLog(), [log])


def test_once_installed_it_is_found_by_the_files_content(log):
    with pytest.warns(fa.FailariumWarning, match="the history"):
        case = fa.import_trace(log, run="s1")

    (exchange,) = case.tape
    assert b"On its way." in exchange.response.body
