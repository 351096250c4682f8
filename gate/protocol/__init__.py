"""What the controller, which is the command's own process, and its workers say to each other.

jobs.py        the work that a worker is started for, and the places of the files that it leaves
messages.py    the records that travel between the processes, always as JSON
connection.py  sends and receives a record over a Unix socket
"""

from .jobs import Job, Sources, Task, artifact_folder, built_kernels, new_outputs_name
from .messages import WHOLE, Action, Block, Message, Notice, Order, Reply, Request, Stage, Usage

__all__ = [
    "WHOLE",
    "Action",
    "Block",
    "Job",
    "Message",
    "Notice",
    "Order",
    "Reply",
    "Request",
    "Sources",
    "Stage",
    "Task",
    "Usage",
    "artifact_folder",
    "built_kernels",
    "new_outputs_name",
]
