"""Every elementwise rule and listed distribution against mpmath, to second order."""
