# A policy that `policyloop serve` is serving
address: tcp://127.0.0.1:5555
