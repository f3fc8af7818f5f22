"""Programs as one process, or as several ranks."""

import contextlib
import os
import signal
import socket
import subprocess
import sys


class Processes:
    """The real command, as one process or as the ranks that torchrun would start, on loopback."""

    def __init__(self, folder, arguments, ranks):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        processes = {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        processes |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
        self.processes = []
        for rank in range(ranks):
            settings = {"TELLWHY_CHECKPOINT_SECONDS": 0.05, "CUDA_VISIBLE_DEVICES": ""}
            settings |= processes | {"RANK": rank, "LOCAL_RANK": rank} if ranks > 1 else {}
            environment = os.environ | {name: str(value) for name, value in settings.items()}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            self.processes.append(subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, **pipes))

    def kill(self):
        for process in self.processes:
            with contextlib.suppress(ProcessLookupError):
                process.send_signal(signal.SIGKILL)
            process.communicate()

    def finish(self):
        try:
            printed = [process.communicate(timeout=200)[0] for process in self.processes]
            assert not any(process.returncode for process in self.processes), printed
            return printed
        finally:
            for process in self.processes:
                process.kill()
