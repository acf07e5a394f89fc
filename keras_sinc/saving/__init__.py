"""The `.keras` record and SavedModel export."""
