"""The steps of `cut`: fit a profile to a bag, find the moments, and write a bundle of each."""
