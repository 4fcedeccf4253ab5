link:
  connect_timeout_s: 5  # For the server's first answer
  warm_up_timeout_s: 120  # For loading the policy, and for its first inference
  request_timeout_s: 5  # After this a request counts as lost
  reconnect_timeout_s: 10  # This long without a reply stops the run
  keys: null  # This client's file from `policyloop keys`, for a server that has keys
  jpeg_quality: null  # Send images as JPEG, such as 70, over a slow link; null is lossless
  shared_memory: true  # Use it for images when the server is on this machine
  batch: false  # Let workers share one policy that batches their requests. Seeds then repeat only roughly
