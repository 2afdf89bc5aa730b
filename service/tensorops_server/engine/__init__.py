"""What computes: programs, their kernels, and the versions of feature sets that they serve."""
