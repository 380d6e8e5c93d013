"""Print the configuration."""

from . import config

if __name__ == "__main__":
    for key, value in config().items():
        print(f"{key}: {', '.join(value) if isinstance(value, list) else value}")
