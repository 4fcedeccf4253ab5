# Run from the repository's root, with backend.playground=CHECKOUT. See go1.py.
backend:
  _target_: benchmarks/go1.py:Go1
  playground: ???
policy:
  _target_: benchmarks/go1.py:Go1Policy
  playground: ${backend.playground}
