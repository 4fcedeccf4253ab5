"""The ZeroMQ protocol between a robot and a policy, with its client and server. See docs/protocol.md."""
