"""`python -m emcore`."""

from emcore.cli import script

if __name__ == "__main__":
    script()
