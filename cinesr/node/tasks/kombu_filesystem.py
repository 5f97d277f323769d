"""kombu's filesystem transport, made safe against a process that is killed at any moment."""

import json
import uuid
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps


class Channel(filesystem.Channel):
    supports_fanout = False  # its table of bindings is a file that a kill can leave empty

    def _put(self, queue: str, payload: Any, **kwargs: Any) -> None:  # type: ignore[override]
        draft = Path(self.data_folder_out) / f"draft-{queue}"  # only the service publishes
        draft.write_text(dumps(payload))
        draft.rename(draft.with_name(f"{uuid.uuid4()}.{queue}.msg"))

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for path in Path(self.data_folder_in).glob(f"*.{queue}.msg"):
            try:
                message = path.read_bytes()
                path.unlink()  # succeeds for one worker only
                return json.loads(message)
            except (FileNotFoundError, ValueError):  # taken, or emptied by a power cut
                continue
        raise Empty


class Transport(filesystem.Transport):
    Channel = Channel
