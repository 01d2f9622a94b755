"""The GPU executor. Importing its modules needs torch and triton.

The rows go through in chunks. For each, one kernel takes the log-densities and their
log-sum-exp, and a second the responsibilities and the moments. Between the two, log-densities
wait in a workspace of fixed size, so memory does not grow with rows times components.
"""
