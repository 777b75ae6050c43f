# The address and key come from the environment, never from a config.
kind: supabase
timeout: 20  # seconds that a request may stay silent
retries: 3
page_size: 5000  # the server may send fewer
