"""What was measured of an environment and its machine, in a form that can be judged again anywhere."""

from msgspec import Struct

from provisioner.catalog.catalog import Catalog
from provisioner.core.findings import Check
from provisioner.stack import rules
from provisioner.stack.model import Stack
from provisioner.target.host import Host
from provisioner.target.machine import Machine
from provisioner.verify.audit import audit
from provisioner.verify.binaries import CudaPackage
from provisioner.verify.compilers import Compilation, check_compiles
from provisioner.verify.kernels import KernelRun, Trial


class Evidence(Struct, frozen=True, kw_only=True):
    machine: Machine
    hosts: tuple[Host, ...]
    """The target."""
    stack: Stack
    foreign: bool
    cuda_packages: tuple[CudaPackage, ...]
    trials: tuple[Trial, ...]
    compilations: tuple[Compilation, ...]

    def checks(self, catalog: Catalog) -> tuple[Check, ...]:
        """Judges the evidence by the current rules.

        This reads no file of the environment, and starts nothing.
        """
        return (
            *rules.judge(self.stack, self.hosts, catalog),
            audit(self.cuda_packages, self.stack, self.hosts, catalog, foreign=self.foreign).check,
            *KernelRun(self.trials, (), "").checks,
            check_compiles(self.compilations, (), catalog),
        )
