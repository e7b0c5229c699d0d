"""Print each of eigm's dependencies, pinned to the lowest version that it declares."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
print(*("==".join(re.match(r"([\w-]+)>=([\d.]+)", each).groups()) for each in project["dependencies"]))
