"""The fabric file's `telemetry` section."""

from treadle_core.documents import Section


class TelemetrySettings(Section):
    """What the switches report, and when the controller raises an alert."""
