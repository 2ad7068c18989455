"""All that a plugin needs: the protocols to implement and the values they exchange."""

from failarium.sdk._adapter import *  # noqa: F403
from failarium.sdk._faults import *  # noqa: F403
from failarium.sdk._frames import *  # noqa: F403
from failarium.sdk._reducer import *  # noqa: F403
from failarium.sdk._session import *  # noqa: F403
