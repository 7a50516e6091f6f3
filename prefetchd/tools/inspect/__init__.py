"""`inspect`: what a data set holds, and the features that would load it."""
