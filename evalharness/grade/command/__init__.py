"""python -m evalharness.grade: grade a file of responses, or a finished run again."""
