words: []  # [CLIENT ...]
out: keys  # The folder for the key files, which only you may read
