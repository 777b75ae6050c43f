# Built in: see evalharness/data/starter.py.
name: starter
