"""What an experiment folder says: its models, and the scores that it expects."""
