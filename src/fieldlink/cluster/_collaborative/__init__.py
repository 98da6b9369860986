"""SAMARAH-style collaboration, and the default method built on it.

`Collaborative`, the merge stage and each cross-validation fold compose the same steps:
`memberships.estimate_memberships`, `agglomeration.cluster_novel_samples`, `labeller.fit_labeller`.
"""
