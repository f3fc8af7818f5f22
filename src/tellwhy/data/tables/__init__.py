"""Tables: find the layout of a file, read its cells as they are, and only then type them."""

from tellwhy.data.tables.cells import keys
from tellwhy.data.tables.frames import from_frame
from tellwhy.data.tables.quantities import ordinals
from tellwhy.data.tables.read import read_table, stream_table
