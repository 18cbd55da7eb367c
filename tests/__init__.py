import os

# On a busy machine, OpenBLAS's threads spin for minutes over small matrices. This is the one name
# for their number that does not also limit the threads of native code, which the tests need.
os.environ.setdefault("GOTO_NUM_THREADS", "1")
