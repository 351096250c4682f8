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

INDEX, ERROR, _COMMAND = "ITER", "ERROR", "CMD"
_STREAMS = ("OUTPUT", "ERR_stderr")  # too long for a table
_KEPT_CHARACTERS = 4000


@dataclass(frozen=True)
class Sweep:
    script: str
    configs: Sequence[Config]
    start: int = 0
    timeout: float = 600
    python: str = sys.executable
    table: Path | None = None
    logs: Path | None = None
    dump: Path | None = None
    missing: Mapping[str, Any] = field(default_factory=dict)

    def command(self, index: int) -> list[str]:
        return command_for(self.python, self.script, self.configs[index])

    def run(self) -> Iterator[Row]:
        """Each run's row, once it is on disk."""
        records, machine = self.earlier_records(), describe_machine(self.python)
        for index in range(self.start, len(self.configs)):
            row = self._row(index, self._run_one(index))
            row |= {name: fact for name, fact in machine.items() if name not in row}
            if self.table:
                cells = {k: str(v) for k, v in row.items() if v is not None and k not in _STREAMS}
                records.append(Record(cells))
                columns = {name: name for record in records for name in record.cells}
                write_text(self.table, render(Table(columns, tuple(records))))
            yield row

    def earlier_records(self) -> list[Record]:
        """What a restart keeps of the table."""
        if not (self.start and self.table and self.table.exists()):
            return []
        indices = {str(index): index for index in range(min(self.start, len(self.configs)))}
        table = read_table(self.table, required=(INDEX, _COMMAND), name_of=str)
        records = [record for record in table.records if record.cells.get(INDEX) in indices]
        for cells, line, _ in records:
            if cells.get(_COMMAND) != self._spelled(indices[cells[INDEX]]):
                raise NotAcceptableError(
                    f"{self.table}:{line}: that run is from another sweep. "
                    "Give the same arguments again, or write somewhere else."
                )
        return [Record({n: r.cells.get(n, "") for n in table.columns}) for r in records]

    def _run_one(self, index: int) -> ScriptRun:
        name, variables = f"{Path(self.script.removesuffix('.py')).name}-{index}", dict(os.environ)
        if self.dump:
            with access(self.dump, "write"):
                self.dump.mkdir(parents=True, exist_ok=True)
            variables["ONNXRT_DUMP_PATH"] = str(self.dump / f"{name}_")
        with ExitStack() as files:
            stdout, stderr = (self._sink(f"{name}.{kind}", files) for kind in ("stdout", "stderr"))
            return run_script(self.command(index), self.timeout, variables, (stdout, stderr))

    def _sink(self, name: str, files: ExitStack) -> Sink:
        if not self.logs:
            return lambda data: None
        files.enter_context(access(self.logs, "write"))
        return files.enter_context(masked_file(self.logs / name)).write

    def _row(self, index: int, run: ScriptRun) -> Row:
        config = self.configs[index]
        row: Row = config | {k: v for k, v in run.metrics.items() if k not in config}
        for name, default in self.missing.items():
            if name not in row:
                row |= default(self.missing, config) if callable(default) else {name: default}
        silence = "" if run.metrics else "it printed no metric, such as `:latency,1.5;`"
        streams = (text[-_KEPT_CHARACTERS:] for text in (run.stdout, run.stderr))
        return row | {
            INDEX: index,
            ERROR: run.failure or silence,
            "TIME_ITER": round(run.seconds, 3),
            "DATE": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            _COMMAND: self._spelled(index),
            **dict(zip(_STREAMS, streams, strict=True)),
        }

    def _spelled(self, index: int) -> str:
        return shlex.join(["python", *self.command(index)[1:]])
