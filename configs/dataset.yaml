words: []  # JOB PATH...
out: null  # The new dataset of filter, merge and export
outcome: null  # Keep success, failure (all else), a stop reason such as timeout, or a list of these
intervention: null  # Keep episodes with (true) or without (false) a takeover
alarm: null  # Keep episodes with (true) or without (false) an alarm
flagged: null  # Keep episodes with one of [stale,repeated,skew,overruns,stalls,clipping,short], or any
without: null  # Leave out episodes with one of those flags, or any
episodes: null  # Keep these episode numbers, such as [0,3,5-9]
skip: null  # Leave out these episode numbers
columns:
  state: null  # The state's column, or several as [a,b], where a dataset has none of the usual names
  action: null  # The action's, likewise
private: true  # Whether push keeps the dataset private
overwrite: false  # Whether push may replace a dataset on the Hub
