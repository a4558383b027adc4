"""Messages through Python's logger "sporo", which shows warnings and errors unless it is configured otherwise."""

import logging as _logging

_logger = _logging.getLogger("sporo")
debug, info, warning, error, critical = _logger.debug, _logger.info, _logger.warning, _logger.error, _logger.critical

__all__ = ["critical", "debug", "error", "info", "warning"]
