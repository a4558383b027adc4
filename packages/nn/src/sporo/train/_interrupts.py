"""Making Ctrl-C land between steps, where the weights and the counters agree."""

import signal
import threading
from typing import Self


class HeldInterrupt:
    """While `is_holding`, a first Ctrl-C only sets `is_pending`. A second one, or one at any other time, raises."""

    def __init__(self) -> None:
        self.is_holding = self.is_pending = self._is_installed = False

    def __enter__(self) -> Self:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            self._is_installed = True
            signal.signal(signal.SIGINT, self._on_signal)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_installed and signal.getsignal(signal.SIGINT) == self._on_signal:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def _on_signal(self, *_: object) -> None:
        if self.is_pending or not self.is_holding:
            raise KeyboardInterrupt
        self.is_pending = True
