"""The `.canter` file, which docs/format.md specifies."""

from canter.formats.artifact.reader import function_names, load
from canter.formats.artifact.writer import save
