"""A job imports this, so that the fifth iteration of its first process never ends."""

import os
import threading
from pathlib import Path

from jaxagents.runs.batch import Batch


def step_or_block(batch, step=Batch.step):
    marker = Path(os.environ["BLOCK_ONCE_MARKER"])
    if batch.iterations == [4] and not marker.exists():
        marker.touch()
        threading.Event().wait(300)
    return step(batch)


Batch.step = step_or_block
