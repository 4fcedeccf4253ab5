workers: null  # Episodes rolled out at once, in simulation; null is 1, or on Ray as many as fit
executor: local  # local, or ray for a running Ray cluster
ray:
  address: null  # The cluster's head, as HOST:PORT; null is RAY_ADDRESS, or the cluster on this machine
  cpus: 1  # Reserved for each worker
  gpus: 0  # Reserved for each worker, such as 0.5
