# Built in: see evalharness/data/starter.py.
split: test
