"""Many bundles at once: the causes that recur, the joints that get worse, the policies' falls, and training ranges."""
