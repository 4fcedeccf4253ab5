words: []  # RUN [RUN ...]
out: null  # The report's folder; null is report/ in the first RUN
