"""Runs a script once for each configuration, and keeps a table of what it printed."""

import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ...engine.scripts.process import ScriptRun, Sink, command_for, run_script
from ...errors import NotAcceptableError
from ...system.files import access, write_text
from ...system.masking import masked_file
from ...tables import Record, Table, read_table, render
from .configs import Config
from .machine import describe_machine

Row = dict[str, Any]

# Names of the columns that a sweep adds.
INDEX = "ITER"
ERROR = "ERROR"
_COMMAND = "CMD"
_STDOUT = "OUTPUT"
_STDERR = "ERR_stderr"
# A choice: the end of each stream, enough for a traceback, while many rows still fit in memory.
_KEPT_CHARACTERS = 4000


@dataclass(frozen=True)
class Sweep:
    script: str
    configs: Sequence[Config]
    start: int = 0  # the index of the first configuration to run
    timeout: float = 600  # seconds for each run, as is the default of `torchgate sweep`
    python: str = sys.executable
    table: Path | None = None  # the CSV, which is written again after each run
    logs: Path | None = None  # the folder for each run's output
    dump: Path | None = None  # the folder that ONNXRT_DUMP_PATH points into
    # For a metric that a run did not print: its value, or a function that returns cells.
    missing: Mapping[str, Any] = field(default_factory=dict)

    def command(self, index: int) -> list[str]:
        return command_for(self.python, self.script, self.configs[index])

    def run(self) -> Iterator[Row]:
        """Runs each configuration, and yields its row once that is on disk."""
        records = self.earlier_records()
        machine = describe_machine(self.python)
        for index in range(self.start, len(self.configs)):
            row = self._row(index, self._run_one(index))
            row |= {name: fact for name, fact in machine.items() if name not in row}
            if self.table:
                records.append(_as_record(row))
                columns = {name: name for record in records for name in record.cells}
                write_text(self.table, render(Table(columns, tuple(records))))
            yield row

    def earlier_records(self) -> list[Record]:
        """Returns the table's rows from before `start`, which a restarted sweep keeps."""
        if not (self.start and self.table and self.table.exists()):
            return []
        indices = {str(index): index for index in range(min(self.start, len(self.configs)))}
        table = read_table(self.table, required=(INDEX, _COMMAND), name_of=str)
        records = [record for record in table.records if record.cells.get(INDEX) in indices]
        for cells, line, _ in records:
            if cells.get(_COMMAND) != self._command_text(indices[cells[INDEX]]):
                raise NotAcceptableError(
                    f"{self.table}:{line}: that run is from another sweep. "
                    "Give the same arguments again, or write somewhere else."
                )
        blank = dict.fromkeys(table.columns, "")  # keeps every column, in its order
        return [Record(blank | record.cells) for record in records]

    def _run_one(self, index: int) -> ScriptRun:
        name = f"{Path(self.script.removesuffix('.py')).name}-{index}"
        variables = dict(os.environ)
        if self.dump:
            with access(self.dump, "write"):
                self.dump.mkdir(parents=True, exist_ok=True)
            variables["ONNXRT_DUMP_PATH"] = str(self.dump / f"{name}_")
        with ExitStack() as files:
            stdout = self._sink(f"{name}.stdout", files)
            stderr = self._sink(f"{name}.stderr", files)
            return run_script(self.command(index), self.timeout, variables, (stdout, stderr))

    def _sink(self, name: str, files: ExitStack) -> Sink:
        """Returns a function that writes to the named log, which stays open as long as `files`."""
        if not self.logs:
            return lambda data: None
        files.enter_context(access(self.logs, "write"))
        return files.enter_context(masked_file(self.logs / name)).write

    def _row(self, index: int, run: ScriptRun) -> Row:
        """Returns the configuration, then the metrics, and then the sweep's own columns."""
        config = self.configs[index]
        row: Row = config | {k: v for k, v in run.metrics.items() if k not in config}
        for name, default in self.missing.items():
            if name not in row:
                row |= default(self.missing, config) if callable(default) else {name: default}
        silence = "" if run.metrics else "it printed no metric, such as `:latency,1.5;`"
        return row | {
            INDEX: index,
            ERROR: run.failure or silence,
            "TIME_ITER": round(run.seconds, 3),
            "DATE": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            _COMMAND: self._command_text(index),
            _STDOUT: run.stdout[-_KEPT_CHARACTERS:],
            _STDERR: run.stderr[-_KEPT_CHARACTERS:],
        }

    def _command_text(self, index: int) -> str:
        """Returns the command without Python's path, so that a restart may use another."""
        return shlex.join(["python", *self.command(index)[1:]])


def _as_record(row: Row) -> Record:
    """Returns the row as text, without the streams, which are too long for a table."""
    cells = {
        name: str(value)
        for name, value in row.items()
        if value is not None and name not in (_STDOUT, _STDERR)
    }
    return Record(cells)
