"""How long each series' sender has been silent, on a monotonic clock."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic

from cinesr.node.settings import Settings

IDLE_ASSOCIATION_S = 600  # a scanner may keep one open between breath-holds


@dataclass
class _Series:
    last_activity_s: float
    released: bool = False  # the association that ended last did so cleanly
    storing: int = 0
    associations: set[Hashable] = field(default_factory=set)

    @property
    def clean(self) -> bool:
        return self.released and not self.associations


class QuietTimer:
    """Times each series' quiet period, by series key.

    One not heard of since the start counts as last heard then.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._series: dict[str, _Series] = {}
        self._in_progress: dict[Hashable, str] = {}  # the series that each association sent last
        self._unknown = _Series(monotonic())
        self.last_image_s = 0.0

    @contextmanager
    def storing(self, key: str, association: Hashable) -> Iterator[None]:
        with self._lock:
            series = self._series.setdefault(key, _Series(monotonic()))
            series.associations.add(association)
            series.storing += 1
            self._in_progress[association] = key
        try:
            yield
        finally:
            with self._lock:
                series.storing -= 1
                series.last_activity_s = self.last_image_s = monotonic()

    def ended(self, association: Hashable, *, released: bool) -> list[str]:
        """Records the end of an association, and returns the series that it brought."""
        longest_s = max(self._settings.quiet_unreleased_s, self._settings.stack_quiet_s)
        now, keys = monotonic(), []
        with self._lock:
            self._in_progress.pop(association, None)
            for key, series in list(self._series.items()):
                if association in series.associations:
                    series.associations.remove(association)
                    keys.append(key)
                    series.released, series.last_activity_s = (
                        released,
                        now if released else series.last_activity_s,
                    )
                elif not series.associations and now - series.last_activity_s > longest_s:
                    del self._series[key]
        return keys

    def is_quiet(self, key: str) -> bool:
        return self.remaining_s(key) <= 0

    def in_progress(self, association: Hashable) -> str | None:
        """The series that it sent last, unless so long ago that this node gives up on it."""
        key = self._in_progress.get(association)
        return (
            key
            if key and monotonic() - self.last_activity_s(key) < 0.9 * IDLE_ASSOCIATION_S
            else None
        )

    def last_activity_s(self, key: str) -> float:
        """The time at which the series was last heard of."""
        return self._series.get(key, self._unknown).last_activity_s

    def remaining_s(self, key: str) -> float:
        """The seconds until the series is quiet; 0 or less once it is."""
        with self._lock:
            series, settings = self._series.get(key, self._unknown), self._settings
            if series.storing:
                return max(settings.quiet_unreleased_s, 0.1)
            period_s = settings.quiet_s if series.clean else settings.quiet_unreleased_s
            return series.last_activity_s + period_s - monotonic()
