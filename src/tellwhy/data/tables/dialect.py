"""How a table file is written: what the user said about it, and what reading it has shown."""

from dataclasses import dataclass, field

from tellwhy.data.source import Source
from tellwhy.options import FileOptions

PLAIN = FileOptions()


@dataclass(frozen=True)
class FileSource(Source):
    """Rows of a file. All the chunks of one file share ``settled`` and ``warned``."""

    dialect: FileOptions = PLAIN
    typed: bool = False
    """Whether the file stores each column's type, as Parquet does."""
    settled: dict[tuple[str, str], bool | None] = field(default_factory=dict)
    """For (column, question), how cells such as 1,234 or 01/02/2024 were read, so that no later chunk differs."""
    warned: set[tuple[str, str]] = field(default_factory=set)


def in_force(source: Source, dialect: FileOptions) -> FileOptions:
    """``dialect``, with whatever the user said about this very file laid over it."""
    if not isinstance(source, FileSource):
        return dialect
    said = source.dialect.layout()
    return dialect.model_copy(update=said | {"missing": sorted({*dialect.missing, *source.dialect.missing})})


def warn_once(source: Source, topic: tuple[str, str], message: str) -> None:
    """Warn, but not again for each chunk of a long file."""
    if isinstance(source, FileSource) and source.reported:
        if topic in source.warned:
            return
        source.warned.add(topic)
    source.warn(message)
