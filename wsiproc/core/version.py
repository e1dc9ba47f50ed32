"""The release number, and what tells one state of the code from another."""

from functools import cache
from pathlib import Path

VERSION = "0.2.0"


@cache
def build() -> str:
    """The release with a hash of its source: two installs from git may share the number."""
    import hashlib  # It loads OpenSSL, which `--help` can do without.

    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    for name in sorted(path.relative_to(package).as_posix() for path in package.rglob("*.py")):
        digest.update((package / name).read_bytes().replace(b"\r\n", b"\n"))
    return f"{VERSION}+{digest.hexdigest()[:12]}"
