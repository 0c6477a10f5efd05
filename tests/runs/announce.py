"""A job imports this, so that a test can send it a signal."""

import os

print(f"process {os.getpid()}", flush=True)
