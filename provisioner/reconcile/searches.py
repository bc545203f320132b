"""Runs the searches that repairs propose, and says what they tried for a failure that stays."""

import datetime

from provisioner.context import Context
from provisioner.core import sources, versions
from provisioner.core.causes import Cause
from provisioner.core.failures import Failure, Kind
from provisioner.core.findings import Finding, listed, warning
from provisioner.reconcile.budget import Budget
from provisioner.reconcile.candidates import Candidate, DateSearch, ReleaseSearch, Trial
from provisioner.reconcile.dates import DateTrials
from provisioner.reconcile.releases import ReleaseTrials
from provisioner.resolve.facts import Facts
from provisioner.resolve.providers import resembles


class Searches:
    def __init__(self, context: Context, budget: Budget) -> None:
        self.context, self.budget, self.releases = context, budget, ReleaseTrials(context, budget)
        self._dates: dict[str, set[datetime.date]] = {}

    def search(
        self, failure: Failure, facts: Facts, wanted: ReleaseSearch | DateSearch, trial: Trial
    ) -> Candidate | None:
        if isinstance(wanted, ReleaseSearch):
            return self.releases.search(failure, facts, wanted.package, trial)
        dates = DateTrials(self.context, self.budget, failure, facts, trial)
        found = dates.search(wanted.likely, moves_frameworks=wanted.moves_frameworks)
        self._dates.setdefault(failure.symptom, set()).update(dates.tried)
        return found

    def advice(self, failure: Failure, facts: Facts, trial: Trial) -> Finding | None:
        """The option that mends it, or else what was tried."""
        if failure.latent or failure.in_project:
            return None
        name = versions.canonical(failure.name)
        if name in facts.catalog.packages.only_cuda and not facts.summary.hosts[0].gpus:
            message = f"{name} needs CUDA, and this environment is for the CPU."
            return warning(
                Cause.UNDECLARED_IMPORT, message, "Create it on a machine with a GPU, without --cpu."
            )
        if name in facts.catalog.packages.extensions:
            message = f"{name} was not added, since it may take long to compile."
            url = facts.catalog.packages.repositories.get(name)
            wanted = f"'{name} @ git+{url}'" if url else name
            return warning(Cause.UNDECLARED_IMPORT, message, f"To get it, add: --with {wanted}")
        if (
            failure.kind is Kind.MISSING_MODULE
            and facts.request
            and sources.PROJECT not in facts.request.sources
        ):
            for offer in (r for r in facts.optional if r.url and resembles(r.known_as, failure.name)):
                message = (
                    f"{offer.origin} takes {offer.known_as} from a URL, which needs the source `project`."
                )
                allowed = ",".join((*facts.request.sources, sources.PROJECT))
                return warning(Cause.SOURCE_UNAVAILABLE, message, f"To allow it, add: --sources {allowed}")
        if failure.kind is Kind.MISSING_MODULE and not failure.packages:
            message = f"No package that is known to hold `{failure.name}` could be added."
            return warning(Cause.UNDECLARED_IMPORT, message, "If you know its package, name it with --with.")
        if outranking := self.releases.offer(failure, facts, trial):
            return outranking
        tried = self.releases.tried(failure)
        if dates := sorted(self._dates.get(failure.symptom, ())):
            tried.append(f"the packages of {listed(list(map(str, dates)), 12)}")
        message = f"Against {failure.name}, these were tried and none was kept: {'; '.join(tried)}."
        return warning(Cause.PYTHON_PACKAGE_DRIFT, message) if tried else None
