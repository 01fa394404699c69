"""What happened to each case. The file grows by a line a case, so a run can be resumed."""

import json
from dataclasses import asdict, dataclass, field


@dataclass
class Result:
    case: str
    outcome: str  # passed, passed if waived, failed, skipped, xfailed, too slow or too large
    device: str = ""
    reason: str = ""
    errors: list = field(default_factory=list)  # each a code, a file and a line
    waived: list = field(default_factory=list)  # the errors of earlier attempts
    launches: int = 0
    cpu_seconds: float = 0.0
    peak_gib: float = 0.0


def read_results(path):
    """The latest result of each case."""
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {each.case: each for each in (Result(**json.loads(line)) for line in lines)}


def append_result(path, result):
    with path.open("a", encoding="utf-8") as stream:
        stream.write(json.dumps(asdict(result)) + "\n")
