kind: harbor
path: jobs  # a job's folder, or any folder above some
