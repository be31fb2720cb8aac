"""The run folder: its format, readers and writers. `docs/run-folder.md` describes the files."""

from streamrl.records.folder import RunFolder
from streamrl.records.lock import Busy
from streamrl.records.record import STATES, TrialRecord
from streamrl.records.tables import COLUMNS
from streamrl.records.writer import TrialWriter

__all__ = ["COLUMNS", "STATES", "Busy", "RunFolder", "TrialRecord", "TrialWriter"]
