"""The experiments that test the paper's claims."""
