"""The operator's policy, thresholds and budgets, as the event that puts them in a session's log."""

from longhaul.settings import Settings
from longhaul_contracts.events import GuardsConfigured
from longhaul_contracts.guards import OperatorBudget

Rules = dict[str, GuardsConfigured]


def by_tenant(settings: Settings) -> Rules:
    return {tenant: of(settings, tenant) for tenant in settings.served_tenants}


def of(settings: Settings, tenant: str) -> GuardsConfigured:
    budget = _budget(settings, tenant)
    return GuardsConfigured(policy=settings.policy, guards=settings.guards, budget=budget)


def _budget(settings: Settings, tenant: str) -> OperatorBudget | None:
    if not (own := settings.tenant_budgets.get(tenant)):
        return settings.budget
    given = {scope: allowance for scope, allowance in own if allowance}
    return (settings.budget or OperatorBudget()).model_copy(update=given)
