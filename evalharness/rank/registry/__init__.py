"""Scores from a Supabase registry, or from a snapshot of one."""
