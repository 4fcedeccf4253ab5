"""The console's web server. It runs in a child process, so that nothing it does can delay a tick."""
