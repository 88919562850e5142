"""The way out of an empty network namespace: each connection is judged, and then relayed by the guard.

A connection that is made through TCP Fast Open, io_uring or 32-bit `socketcall` reaches nobody.
"""
