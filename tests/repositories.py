"""Git repositories for tests."""

import subprocess


def commit_all(folder):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "state", "--no-gpg-sign"]):
        subprocess.run(["git", "-C", folder, *identity, *command], check=True)


def snapshot(folder):
    """Every file below the folder, those of git included."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
