"""Handing NCCL's id from rank 0 to processes that MPI cannot join: torchrun's, or those started once on each node."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
import struct
import time

from sporo.communication._communicator import CommunicationError

ID_SIZE = 128
_GREETING = struct.Struct("!8sII")  # a mark, the caller's rank and the size of its job
_MARK = b"sporo id"
_SECONDS_FOR_A_CALLER = 2.0


def master_address() -> tuple[str, int]:
    """torchrun's own store holds MASTER_PORT, so the next port is used."""
    for host, port, offset in (("MS_SCHED_HOST", "MS_SCHED_PORT", 0), ("MASTER_ADDR", "MASTER_PORT", 1)):
        if host in os.environ and os.environ.get(port, "").isdecimal() and int(os.environ[port]) + offset < 2**16:
            return os.environ[host], int(os.environ[port]) + offset
    raise CommunicationError("init: set MASTER_ADDR and MASTER_PORT to where the other ranks can reach rank 0.")


def _received(connection: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count and (more := connection.recv(count - len(data))):
        data += more
    return data


def _listener(host: str, port: int, is_one_host: bool) -> socket.socket:
    """Only at the master address, unless that is this machine's name for its loopback and others must reach it."""
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    is_alias = ipaddress.ip_address(address[0]).is_loopback and host not in (address[0], "localhost")
    return socket.create_server(("", port) if is_alias and not is_one_host else address, family=family)


def serve_id(unique_id: bytes, size: int, timeout: float, is_one_host: bool) -> None:
    (host, port), deadline, missing = master_address(), time.monotonic() + timeout, set(range(1, size))
    try:
        server = _listener(host, port, is_one_host)
    except OSError as error:
        raise CommunicationError(f"init: rank 0 cannot listen at {host}:{port}: {error}.") from None
    with server:
        while missing:
            if (left := deadline - time.monotonic()) <= 0:
                raise CommunicationError(
                    f"init: ranks {sorted(missing)} did not come to {host}:{port} in {timeout:g} s."
                )
            server.settimeout(left)
            with contextlib.suppress(OSError, struct.error), server.accept()[0] as connection:
                connection.settimeout(_SECONDS_FOR_A_CALLER)
                mark, rank, their_size = _GREETING.unpack(_received(connection, _GREETING.size))
                if (mark, their_size) == (_MARK, size) and rank in missing:
                    connection.sendall(unique_id)
                    missing.remove(rank)


def fetch_id(rank: int, size: int, timeout: float) -> bytes:
    (host, port), deadline = master_address(), time.monotonic() + timeout
    problem = "no answer"
    while (left := deadline - time.monotonic()) > 0:
        try:
            with socket.create_connection((host, port), left) as connection:
                connection.sendall(_GREETING.pack(_MARK, rank, size))
                unique_id = _received(connection, ID_SIZE)
        except OSError as error:  # rank 0 may start later
            problem = str(error)
        else:
            if len(unique_id) == ID_SIZE:
                return unique_id
            problem = f"what listens there has no place for rank {rank} of {size}"
        time.sleep(0.2)
    raise CommunicationError(f"init: rank {rank} could not join rank 0 at {host}:{port} in {timeout:g} s: {problem}.")
