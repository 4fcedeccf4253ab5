import signal

# A shell starts a background job with SIGINT ignored. Commands would inherit that, and survive Ctrl-C.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
