"""The experiment of the SINC-GCN paper, and model comparisons on user data."""
