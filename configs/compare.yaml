words: []  # RUN_A RUN_B
alpha: 0.05  # The chance of naming a winner between equal policies
by: success  # Or milestones: a pair of failures then goes to the one that got further
gate: false  # Exit with status 3 unless B is better, so that a script can promote it
json: false  # Print the outcome as JSON
