"""The contenders of the round trip and the reaction, each in processes of its own in LeRobot's environment.

A contender's module has those of these functions that apply to it:

- `serve(workload)`: a context that serves the stand-in policy on loopback, and gives the address.
- `connect(workload, address, **options)`: a context that gives a function from a scene to its chunk.
- `drive(arm, address, **options)`: runs the contender's control loop until the mock arm has finished.
"""
