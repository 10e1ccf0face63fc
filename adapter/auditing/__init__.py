"""Measure an index's recall and speed on the user's own queries, against an exact search of the same vectors."""

from adapter.auditing.comparison import audit, audit_settings
from adapter.auditing.report import AuditReport

__all__ = ["AuditReport", "audit", "audit_settings"]
