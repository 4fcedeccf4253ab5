"""LeRobot datasets.

Recording is `recorder`, whose process `worker` runs a `writer`. Reading is `reader`, over `layout`, `tables`
and `video`. Editing is `selection`, `copying` and `audit`.
"""
