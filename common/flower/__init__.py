"""The only code that imports Flower. Importing this package first switches off its calls home."""

import os
from pathlib import Path

os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
    # Not the user's own Flower folder, whose settings and apps must not reach us.
    FLWR_HOME=str(Path("~/.cache/prostafed/flower").expanduser()),
)
