"""What crosses folders: cases, measurements and findings. Frozen, and JSON through `codec`."""

from .cases import *
from .changes import *
from .descriptions import *
from .findings import *
from .measurements import *
from .quality import *
from .rows import *
from .words import *
