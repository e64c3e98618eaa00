"""A job for the worker pool. It lives outside the test module so that a new process can import it."""

import os
import time


def misbehave(item, enter):
    enter(f"stage of {item}")
    if item == "crash":
        os.write(2, b"famous last words\n")
        os._exit(7)
    if item == "hang":
        time.sleep(600)
    return os.getpid()
