"""The controller: fabric model, plan, reconciler and HTTP API."""
