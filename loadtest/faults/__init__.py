"""The fault suite: breaks a service under load, and audits it against its callers' records."""
