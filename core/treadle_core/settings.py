"""A server's own settings, as `treadle host setup` leaves them. The environment overrides them."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from treadle_core.errors import TreadleError
from treadle_core.paths import home


def settings_path() -> Path:
    """Return where this server's settings are."""
    return Path(os.environ.get("TREADLE_SETTINGS") or "/etc/treadle/host.env")


def setting(name: str) -> str | None:
    """Return a TREADLE_ variable.

    The file counts only if nothing else says where the controller is, so its token goes to no
    other controller, and a lab on a server keeps to itself.
    """
    if name in os.environ or "TREADLE_CONTROLLER" in os.environ or (home() / "api.sock").exists():
        return os.environ.get(name)
    return read_settings(settings_path()).get(name)


def read_settings(path: Path) -> dict[str, str]:
    """Return the variables in a file of `NAME=VALUE` lines, if there is one."""
    try:
        words = shlex.split(path.read_text(), comments=True)
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise TreadleError(
            f"cannot read {path}: {reason}; `treadle host setup --group` says who may"
        ) from None
    return {name: value for name, _, value in (word.partition("=") for word in words)}


def settings_text(values: Mapping[str, str]) -> str:
    """Return a file that `read_settings`, a shell and systemd read alike."""
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())
