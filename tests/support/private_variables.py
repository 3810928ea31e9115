"""A site's check that passes only if it is given two private variables, and finds them on no process's command line."""

import gzip
import hashlib
import sys

from tests.support.cli import findings_of, results_of

IN_THE_FILE, BY_NAME = "hf_it's a, $(secret)", "two\nlines of 'a secret'"
KEYS = {"env": {"HF_TOKEN": IN_THE_FILE}, "pass_env": ["LICENCE"]}
ENVIRONMENT = {"LICENCE": BY_NAME}
_PROGRAM = """
import glob, hashlib, os, sys
values = [os.environ["HF_TOKEN"], os.environ["LICENCE"]]
print(*values)
assert hashlib.sha256(repr(values).encode()).hexdigest() == sys.argv[1]
for path in glob.glob("/proc/[0-9]*/cmdline"):
    try:
        line = open(path, "rb").read()
    except OSError:
        continue
    assert not any(value[:5].encode() in line for value in values), line
"""


def check(name, **keys):
    digest = hashlib.sha256(repr([IN_THE_FILE, BY_NAME]).encode()).hexdigest()
    return {"name": name, "command": [sys.executable, "-IS", "-c", f"exec({_PROGRAM!r})", digest], **keys}


def files_holding(folder, *secrets):
    def content(path):
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    paths = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in paths if any(secret.encode() in content(path) for secret in secrets)]


def assert_passed_and_not_stored(run, checks):
    for table in checks:
        assert findings_of(results_of(run), check=table["name"], status="pass")
    assert files_holding(run, "hf_it", "lines of") == []
