"""Small queues for placement: sites `a`, `b` and `c` in a line, joined at 10 Gb/s."""

import yaml

from treadle_lab.placement.queue_file import load_queue

TERABYTE_S = 1e12 / (10e9 / 8 * 4096 / (4096 + 82 + 24))
"""A terabyte's time on one link, in frames of 4 KiB."""


def fabric(links=("ab", "bc")):
    sites = sorted(set("".join(links)))
    return {
        "mtu": 4200,
        "switches": sites,
        "hosts": [f"h{site}" for site in sites],
        "sites": {site: [site] for site in sites},
        "links": [
            *([f"h{site}", site] for site in sites),
            *({"ends": list(ends), "rate": "10G", "delay": "5 ms"} for ends in links),
        ],
    }


def job(name, gpus=8, duration="1 h", **more):
    return {"name": name, "gpus": gpus, "duration": duration, **more}


def written(folder, **keys):
    data = {"fabric": fabric(), "sites": {"a": {"gpus": 8}}, "jobs": [job("one")], **keys}
    (path := folder / "queue.yaml").write_text(yaml.safe_dump(data, sort_keys=False))
    return path


def queue_of(folder, **keys):
    return load_queue(written(folder, **keys))
