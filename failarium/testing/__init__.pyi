from ._adapters import check_adapter as check_adapter
from ._reducers import check_reducer as check_reducer
