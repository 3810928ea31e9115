"""A site across its runs: its ledger, status, peers, baselines and history."""
