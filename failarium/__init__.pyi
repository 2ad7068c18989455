from . import sdk as sdk
from ._model.errors import FailariumError as FailariumError
from ._model.errors import FailariumWarning as FailariumWarning
from ._model.tape import Tape as Tape
from ._model.verdict import Verdict as Verdict
from .sdk._adapter import Adapter as Adapter
from .sdk._reducer import Reducer as Reducer
