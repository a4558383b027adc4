"""Messages through Python's logger "sporo", which shows warnings and errors unless it is configured otherwise."""

import logging as _logging

from sporo._mindspore import publish as _publish

_logger = _logging.getLogger("sporo")
debug, info, warning, error, critical = _logger.debug, _logger.info, _logger.warning, _logger.error, _logger.critical


def get_level() -> str:
    """The lowest level that is shown, from "0" for debug to "4" for critical."""
    return str(max(_logger.getEffectiveLevel() // 10 - 1, 0))


def get_log_config() -> dict[str, str]:
    """The level, under MindSpore's names for its settings."""
    return {"GLOG_v": get_level(), "GLOG_logtostderr": "1"}


__all__ = ["critical", "debug", "error", "get_level", "get_log_config", "info", "warning"]


_publish(__name__)
