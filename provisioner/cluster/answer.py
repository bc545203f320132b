"""What a job on a compute node tells the login node."""

import msgspec

from provisioner.core.findings import Finding
from provisioner.core.report import Report
from provisioner.target.host import Host

MARK = "provision-answer: "
"""Starts the answer's line. A site's prolog may print others."""
DEEP = "--deep"


class Answer(msgspec.Struct, frozen=True):
    host: Host | None = None
    report: Report | None = None
    fault: Finding | None = None
