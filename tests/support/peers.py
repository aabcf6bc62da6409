"""Other people's programs, which `scripts/peers` installs. A test that needs a missing one skips, and names it."""

import shutil

import pytest

from tests.support.instance import ROOT

PEERS = ROOT / ".peers"


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def peer(name, path):
    if not (found := PEERS / name / path).exists():
        pytest.skip(f"The peer '{name}' is not installed: run scripts/peers {name}")
    return found
