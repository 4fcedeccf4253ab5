"""The operator's web page. The loop's side of it is here, and `server` runs in a process of its own."""
