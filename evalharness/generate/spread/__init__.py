"""One run on several devices: an engine a worker, on this machine or on a Ray cluster."""
