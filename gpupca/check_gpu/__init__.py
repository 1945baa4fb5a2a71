"""`gpupca check-gpu`: verifying and timing the product on this machine's GPU."""
