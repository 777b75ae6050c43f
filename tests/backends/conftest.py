from tests.backends.servers import llama_server, scripted_server  # noqa: F401
