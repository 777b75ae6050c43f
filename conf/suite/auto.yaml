# @package _global_
# `id` for a registry, and the datasets found for registry=runs.
suite: null
