import os
import signal

# A path that is missing can pass for a Hub id. Tests of the Hub bring a stand-in of their own.
os.environ["HF_HUB_OFFLINE"] = "1"

# A shell starts a background job with SIGINT ignored. Commands would inherit that, and survive Ctrl-C.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
# `nohup` does the same with SIGHUP. A handler keeps the tests alive, and is not inherited.
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)
