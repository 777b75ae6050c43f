import os

# Triton reads this once, at its import, which any test's import of transformers may cause.
if os.environ.get("EVALHARNESS_DEVICE", "cpu") == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"
