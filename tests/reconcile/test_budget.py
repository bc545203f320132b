from provisioner.reconcile import budget as budget_module
from provisioner.reconcile.budget import Budget


def test_a_blind_search_leaves_time_for_what_is_plainly_missing(monkeypatch):
    budget, clock = Budget(100), iter((0, 85))
    monkeypatch.setattr(budget_module.time, "monotonic", lambda: next(clock))
    with budget.limited(is_blind=True):
        with budget.spending():
            pass
        with budget.limited(is_blind=False):
            assert budget.is_spent
    assert budget.left == 15
