# Seeded word problems, made by evalharness/data/starter.py.
built_in: true
path: null
hub: null
