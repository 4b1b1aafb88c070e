"""Real switches: their pipelines, their settings, and changing the pipeline of a live fabric."""
