"""A general v1model switch that turns BMv2 JSON into C."""
