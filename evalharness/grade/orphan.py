"""No grading process outlives its parent, even while a user's function is stuck."""

import os
import signal
import threading
import time


def end_with_parent(parent: int) -> None:
    def watch() -> None:
        # A fork of the parent can hold the socket open, so its end is not enough to go by.
        while os.getppid() == parent:
            time.sleep(0.5)
        os.killpg(os.getpid(), signal.SIGKILL)  # The group holds what that function started.

    threading.Thread(target=watch, daemon=True).start()
