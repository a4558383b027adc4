"""The older home of `runtime`, which also tells what devices there are."""

from sporo._context.runtime import device_count as device_count
from sporo._context.runtime import get_device_name as get_device_name
from sporo._context.runtime import is_available as is_available
from sporo._mindspore import publish as _publish
from sporo.runtime import *  # noqa: F403

_publish(__name__)
