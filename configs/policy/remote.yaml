# A policy that `policyloop serve` is serving
address: tcp://127.0.0.1:5555  # Or a list of replicas, for strategy.requests
