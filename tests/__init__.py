# Holds the scratch homes. It is under /home, as a user's is: the sandbox treats /tmp specially. tests/setup makes it.
HOMES = "/home/guardfs-tests"
