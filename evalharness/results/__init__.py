"""What outlives a process: run folders and the sample store."""
