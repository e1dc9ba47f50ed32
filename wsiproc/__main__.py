"""`python -m wsiproc`."""

from wsiproc.cli import main

if __name__ == "__main__":
    main()
