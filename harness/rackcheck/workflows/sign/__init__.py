"""From a run's results to a verified signature, and to the site's certificate."""
