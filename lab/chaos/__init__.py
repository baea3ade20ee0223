"""Many terminations under a seeded schedule of faults, judged by what the cluster and AWS saw.

`script` decides what happens, `run` plays it, `evidence` is what was seen, and `checker` judges that.
"""
