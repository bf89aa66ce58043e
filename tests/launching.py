"Starting two processes on the CPU."

import os
import socket
import subprocess
import sys


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    start = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    alone = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    result = subprocess.run(
        [*start, f"--master-port={port}", *arguments], env=os.environ | alone, capture_output=True, timeout=200
    )
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode()
