# @package _global_
# The three in-distribution benchmarks of the OpenThoughts-Agent paper, by their registry names.
suite: [swebench-verified-random-100-folders, dev_set_v2, terminal_bench_2]
