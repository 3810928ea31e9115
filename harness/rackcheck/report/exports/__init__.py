"""Results for other programs and people: JUnit, Prometheus, the webhook, CSV and a vendor's case."""
