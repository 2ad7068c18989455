from ._adapters import check_adapter as check_adapter
from ._faults import check_fault_action as check_fault_action
from ._importers import check_importer as check_importer
from ._reducers import check_reducer as check_reducer
