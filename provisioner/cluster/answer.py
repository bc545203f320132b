"""What a job on a compute node tells the login node."""

import msgspec

from provisioner.core.findings import Finding
from provisioner.core.report import Report
from provisioner.target.host import Host

MARK = "provision-answer: "
"""The prefix of the line that holds the answer. A site's prolog may print other lines."""
DEEP = "--deep"


class Answer(msgspec.Struct, frozen=True):
    host: Host | None = None
    report: Report | None = None
    fault: Finding | None = None
    built: int | None = None
    """When the verified generation was built. It tells a node's own copy from the shared one."""
