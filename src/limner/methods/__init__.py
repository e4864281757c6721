"""One folder per job."""
