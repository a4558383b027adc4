"""The dashboard's socket and process."""

import contextlib
import dataclasses
import http.client
import ipaddress
import logging
import os
import secrets
import signal
import socket
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import NoReturn

from sporo_insight import _registry

START_SECONDS = 120


@dataclasses.dataclass
class Options:
    base: Path
    host: str
    port: int
    reload_seconds: float
    prefix: str  # "" or such as "/team/runs"
    token: str | None  # None asks for a random one, unless the host is a loopback address


class Server:
    """Takes its port when it is made, so that a busy one is known before anything starts."""

    def __init__(self, options: Options) -> None:
        family, _, _, _, address = socket.getaddrinfo(options.host, options.port, type=socket.SOCK_STREAM)[0]
        self.options, self.socket = options, socket.create_server(address, family=family)
        bound, self.port = self.socket.getsockname()[:2]
        kind = ipaddress.ip_address(bound)
        self.is_loopback = kind.is_loopback
        self.host = {4: "127.0.0.1", 6: "::1"}[kind.version] if kind.is_unspecified else bound
        self.address = f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}{options.prefix}/"
        default = "" if self.is_loopback else secrets.token_hex(24)
        self.token = default if options.token is None else options.token
        self.address += f"?token={self.token}" * bool(self.token)

    def announce(self) -> None:
        print(f"Insight is showing {self.options.base} at {self.address}", flush=True)

    def run(self, is_announced: bool) -> NoReturn:
        """Serve until `insight stop`, Ctrl-C or SIGTERM."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        entry = _registry.Entry(self.address, self.port, str(self.options.base), os.getpid())
        with contextlib.suppress(KeyboardInterrupt), _registry.listed(entry) as path:
            self._serving_thread().start()
            if is_announced:
                self.announce()
            while path.exists():
                time.sleep(0.1)
        self.socket.close()
        os._exit(0)  # nothing is left to save, and the threads may be in the middle of a long read

    def _serving_thread(self) -> threading.Thread:
        # These take half a second to import, which `stop` and `status` should not pay.
        import waitress

        from sporo_insight._runs.store import Store
        from sporo_insight._web.app import create_app

        store = Store(self.options.base)
        app = create_app(store, self.options.prefix, self.options.host if self.is_loopback else None, self.token)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        server = waitress.create_server(app, sockets=[self.socket], threads=8, max_request_body_size=1 << 20)
        store.follow(self.options.reload_seconds)  # last, so that it reads while the browser loads its scripts
        return threading.Thread(target=server.run, daemon=True)

    def run_in_background(self) -> str | None:
        """Return once it answers; or with the reason why it does not."""
        log = _registry.state_folder() / f"{self.port}.log"
        sys.stdout.flush()
        with open(log, "wb") as output:
            child = os.fork()
            if not child:
                self._run_detached(output.fileno())
        self.socket.close()
        connection = http.client.HTTPConnection(self.host, self.port, timeout=START_SECONDS)
        try:
            connection.request("GET", f"{self.options.prefix}/", headers={"Authorization": f"Bearer {self.token}"})
            if connection.getresponse().status == http.HTTPStatus.OK:
                return None
        except (OSError, http.client.HTTPException):
            pass
        finally:
            connection.close()
        os.kill(child, signal.SIGKILL)  # it has not been waited for, so the number is still this child's
        os.waitpid(child, 0)
        return " ".join([*log.read_text(errors="replace").splitlines()[-1:], f"(see {log})"])

    def _run_detached(self, log: int) -> NoReturn:
        try:
            os.setsid()
            os.chdir("/")
            for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (log, 1), (log, 2)):
                os.dup2(source, target)
            self.run(is_announced=False)
        except BaseException:
            traceback.print_exc()
            sys.stderr.flush()
        os._exit(1)
