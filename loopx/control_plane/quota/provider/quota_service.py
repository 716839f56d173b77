"""The documented path of the HTTP quota provider."""

from loopx.integrations.quota_service import QuotaService as QuotaService
