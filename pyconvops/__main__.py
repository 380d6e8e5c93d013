"""Print the configuration."""

from pathlib import Path

from . import config

# The build leaves this behind when it goes on without CUDA, since pip hides what a build prints.
_WHY_NO_CUDA = Path(__file__).with_name("_why_no_cuda.txt")

if __name__ == "__main__":
    for key, value in config().items():
        print(f"{key}: {', '.join(value) if isinstance(value, list) else value}")
    if not config()["cuda"] and _WHY_NO_CUDA.exists():
        print(_WHY_NO_CUDA.read_text().strip())
