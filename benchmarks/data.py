"""Where the real data lies. None of it is part of the repository."""

import os
from pathlib import Path

DATA = Path(os.environ.get("LIMNER_DATA") or Path(__file__).parents[2] / "shared" / "data")
