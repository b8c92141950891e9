"""The `gradcheck` command of the wheel."""

import os
import sys

from ._engine import program


def main() -> None:
    # The Python that has this package most likely has the framework too.
    os.environ.setdefault("GRADCHECK_PYTHON", sys.executable)
    os.execv(program(), ["gradcheck", *sys.argv[1:]])


if __name__ == "__main__":
    main()
