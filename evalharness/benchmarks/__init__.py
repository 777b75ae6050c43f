"""What a benchmark needs beyond its file in conf/dataset/, in a module of the same name.

In that file, `grader: NAME`, `task: NAME`, `rewrite: NAME` and `loader: NAME` stand for the
module's `grade`, `episode`, `rewrite` and `load`.
"""
